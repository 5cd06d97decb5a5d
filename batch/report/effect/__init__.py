"""The report section on the effect of enrolment and the accuracy of issued scores."""
