"""Labels of NEMSIS codes, chosen so that the text classifiers give each code's category."""


def _enumerate_codes(first_code: int, labels: str) -> dict[str, str]:
    """Map comma-separated `labels` to codes that increase by 2 from `first_code`."""
    return {str(first_code + 2 * i): label.strip() for i, label in enumerate(labels.split(","))}


LABEL_BY_CODE = {
    # eResponse.05
    **_enumerate_codes(
        2205001,
        """Emergency, Intercept, Transfer, Routine Transport, Mutual Aid, Public Assistance,
        Standby, Transfer, Transfer, Transfer, Support Services, Non-Patient Rescue,
        Crew Transport, Transport of Organs, Mortuary Services, Mobile Integrated Health,
        Special Referral, Administrative""",
    ),
    # eDispatch.01
    **_enumerate_codes(
        2301001,
        """Abdominal Pain, Allergic Reaction, Animal Bite, Assault, Crash Notification, Back Pain,
        Breathing Problem, Burns, Carbon Monoxide or Hazmat, Cardiac Arrest, Chest Pain,
        Choking, Convulsions/Seizure, Diabetic Problem, Electrocution, Eye Problem, Falls, Fire,
        Headache, Clinician's Request, Heart Problems, Heat or Cold Exposure, Bleeding,
        Entrapment, Medical Alarm, Other, Overdose/Poisoning, Outbreak, Pregnancy,
        Psychiatric Problem, Sick Person, Stabbing or Shooting, Standby, Stroke,
        Traffic Accident, Transfer, Traumatic Injury, Welfare Check, Unconscious/Fainting,
        Unknown Problem, Drowning, Air Ambulance, Altered Mental Status, Intercept, Nausea,
        Vomiting, Asphyxiation, Intoxication, Police Request, Active Shooter""",
    ),
    # eDisposition.21
    **_enumerate_codes(
        4221001,
        """Home, Emergency Department, Hospital Bed, Clinic, Morgue, Nursing Home, Other, Air Crew,
        Ground Crew, Police or Jail, Urgent Care, Freestanding Emergency Department, Dialysis,
        Diagnostic Services, Assisted Living, Mental Health Facility, Nursing Home,
        Recurring Care, Physical Rehabilitation, Drug or Alcohol Rehabilitation, Skilled Nursing""",
    ),
    # ePayment.01
    **_enumerate_codes(
        2601001,
        """Insurance, Medicaid, Medicare, Not Billed, Other Government, Self Pay,
        Workers Compensation, Facility, Contract, Community Network, Uninsured, Other""",
    ),
    # ePatient.13, .25, .14 and .16
    **_enumerate_codes(
        9906001, "Female, Male, Unknown, Transgender Male, Transgender Female, Other"
    ),
    **_enumerate_codes(9919001, "Female, Male, Unknown"),
    **_enumerate_codes(
        2514001,
        """American Indian or Alaska Native, Asian, Black, Hispanic or Latino, Pacific Islander,
        White, Middle Eastern or North African""",
    ),
    **_enumerate_codes(2516001, "days, hours, minutes, months, years"),
}

NO_CONTACT_DISPOSITION = "No Patient Contact"
_ASSIST_DISPOSITION = "Assist"
_NO_TRANSPORT_DISPOSITION = "No Transport"
_REFUSED_DISPOSITION = "Refused Transport"
_CODES_BY_DISPOSITION = {
    "Cancelled": "4212007 4227003 4227005",
    "Standby": "4212039 4212041",
    "Non-Patient Transport": "4212043 4230011",
    NO_CONTACT_DISPOSITION: "4212009 4227007 4227011",
    "No Patient Found": "4212011 4227009",
    _ASSIST_DISPOSITION: "4212001 4212003 4212005 4228009",
    _NO_TRANSPORT_DISPOSITION: "4212021 4212029 4228005 4230013",
    _REFUSED_DISPOSITION: "4212025 4212027 4228003 4228007 4230009",
    "Transported": "4212023 4212033 4212035 4212037 4230001 4230003 4230005 4230007",
    "Treated": "4212031 4228001",
    "Dead": "4212013 4212015 4212017 4212019",
}
# eDisposition.12 in 3.4; .27, .28 and .30 in 3.5
DISPOSITION_BY_CODE = {
    code: label for label, codes in _CODES_BY_DISPOSITION.items() for code in codes.split()
}
NON_TRANSPORT_DISPOSITIONS = {
    NO_CONTACT_DISPOSITION,
    _ASSIST_DISPOSITION,
    _NO_TRANSPORT_DISPOSITION,
    _REFUSED_DISPOSITION,
}

# Dead at initial or final acuity, transported to a morgue, or died after a cardiac arrest. The
# national case definition also counts any cardiac arrest, which would close a survivor's case.
DEATH_CODES = {"2813007", "4219007", "4219009", "4221009", "3018001", "3018003"}
ASSIST_CODES = {"2205011", "4212003", "4228009"}  # public assistance or patient support
HOMELESS_CODE = "2522001"
