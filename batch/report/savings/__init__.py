"""The report section on savings and staffing."""
