"""Column aliases of each hospital and payer field, in order of preference."""

import re

from emsrisk_core.formats.dispatch.column_aliases import (
    ALIASES_BY_FIELD,
    normalize_column_name,
    parse_aliases,
)
from schemas import clinical_codes


def _build_timestamp_aliases(text: str) -> list[str]:
    templates = "{}at {}datetime {}dttm {}dts {}timestamp {}ts {}date {}dt dateof{} {}time {}tm {}"
    return [template.format(stem) for stem in parse_aliases(text) for template in templates.split()]


def _build_patient_aliases(field: str, extra_aliases: str = "") -> list[str]:
    aliases = [
        name
        for name in ALIASES_BY_FIELD[field]
        if not re.match("inc|scene|block|location|es", name)
    ]
    prefixed_aliases = [prefix + name for prefix in ("member", "bene", "pat") for name in aliases]
    return aliases + prefixed_aliases + parse_aliases(extra_aliases)


# Ids that are shared across facilities, so the facility is not part of the patient's identity.
SHARED_ID_ALIASES = parse_aliases(
    """member_id member_number medicaid_id medicaid_number desynpuf_id bene_id beneficiary_id
    msis_id mbi enrollee_id enrolid recipient_id subscriber_id subject_id visitlink nrd_visitlink
    empi mpi person_id"""
)
ED_ARRIVAL_ALIASES = [*_build_timestamp_aliases("ed_arrival er_arrival ed_visit"), "intime"]
ADMISSION_ALIASES = [
    *_build_timestamp_aliases("admit admission admitted adm hosp_admsn"),
    *parse_aliases("clm_admsn_dt adate"),
]
SERVICE_DATE_ALIASES = parse_aliases(
    "clm_from_dt srvc_bgn_dt service_from_date from_date service_start_date service_date "
    "date_of_service dos"
)
# Per-line amounts. A claim-level amount is repeated on each line and must not be summed.
LINE_COST_ALIASES = parse_aliases(
    "line_paid_amount line_paid line_amount line_nch_pmt_amt line_cost"
)
DRUG_CODE_ALIASES = parse_aliases("ndc ndc_code rxnorm rxnorm_code rxcui gsn")

ALIASES_BY_TIMESTAMP_FIELD = {
    "arrived_at": [
        *_build_timestamp_aliases("arrived"),
        *ED_ARRIVAL_ALIASES,
        *_build_timestamp_aliases("arrival"),
        *ADMISSION_ALIASES,
        *_build_timestamp_aliases(
            "visit encounter encounter_start visit_start registration check_in triage"
        ),
        *SERVICE_DATE_ALIASES,
        *_build_timestamp_aliases("start"),
    ],
    "discharged_at": [
        *_build_timestamp_aliases(
            "discharged discharge disch dischg dschrg dc hosp_disch ed_departure departure"
        ),
        *parse_aliases("outtime nch_bene_dschrg_dt ddate clm_thru_dt srvc_end_dt service_to_date"),
        *parse_aliases("service_end_date thru_date to_date"),
        *_build_timestamp_aliases("encounter_end visit_end check_out end stop"),
    ],
    "reported_at": [
        *_build_timestamp_aliases("reported resulted issued"),
        *parse_aliases("result_time result_date result_datetime result_dttm storetime charttime"),
        *_build_timestamp_aliases(
            "recorded measured observed observation taken collected collection"
        ),
        *parse_aliases("at datetime timestamp date time"),
    ],
}
ALIASES_BY_COVERAGE_FIELD = {
    "covered_from": parse_aliases("covered_from enrolled_from")
    + _build_timestamp_aliases(
        """coverage_start coverage_begin coverage_from coverage_effective eligibility_start
        eligibility_begin elig_start elig_begin enrollment_start enroll_start enrlmt_start"""
    ),
    "covered_until": parse_aliases("covered_until covered_to enrolled_until enrolled_to")
    + _build_timestamp_aliases(
        """coverage_end coverage_to coverage_term eligibility_end elig_end enrollment_end
        enroll_end enrlmt_end disenrollment termination term"""
    ),
}
# These aliases apply only to a table without encounters.
GENERIC_ALIASES_BY_COVERAGE_FIELD = {
    "covered_from": parse_aliases("effective_date enrollment_date start_date begin_date"),
    "covered_until": parse_aliases("end_date"),
}
ALIASES_BY_SOCIAL_FIELD = {
    "marital_status": parse_aliases("marital_status marital"),
    "language": parse_aliases("language preferred_language primary_language spoken_language"),
    "household_size": parse_aliases("household_size hh_size family_size"),
    "income_band": parse_aliases(
        "income_band income_level income_bracket income_category fpl_band"
    ),
    "citizenship": parse_aliases("citizenship citizenship_status citizen us_citizen"),
    "ssi": parse_aliases("ssi ssi_ind ssi_flag receives_ssi"),
    "ssdi": parse_aliases("ssdi ssdi_ind ssdi_flag receives_ssdi"),
    "tanf": parse_aliases("tanf tanf_ind tanf_flag tanf_cash_cd receives_tanf"),
    "disability": parse_aliases("disability disabled disability_status disability_flag"),
}
ALIASES_BY_SCALAR_FIELD = {
    "encounter_id": parse_aliases(
        """encounter_id encounter_number enc_id csn pat_enc_csn_id visit_id visit_number ed_visit_id
        visit_occurrence_id stay_id hadm_id admission_id clm_id claim_id claim_number key_ed key_nis
        key_nrd account_number patient_account_number acct_number fin encounter key"""
    ),
    "facility": parse_aliases(
        """facility facility_id facility_name facility_code sending_facility hospital hospital_id
        hospital_name dshospid site"""
    ),
    "kind": parse_aliases(
        """kind patient_class encounter_class encounter_type visit_type patient_type claim_type
        nch_clm_type_cd care_setting setting class"""
    ),
    "patient_id": parse_aliases("patient_id ems_patient_id"),
    "mrn": [
        *parse_aliases("mrn patient_mrn pat_mrn_id medical_record_number med_rec_number"),
        *SHARED_ID_ALIASES,
        *parse_aliases("pat_id patient_number patient_key patient_identifier"),
    ],
    **{field: ALIASES_BY_FIELD[field] for field in ("updated_at", "void", "full_name")},
    **{
        field: _build_patient_aliases(field)
        for field in ("first_name", "last_name", "birth_date", "address")
    },
    **{field: _build_patient_aliases(field) for field in ("phone", "homeless", "zip_code")},
    "died_on": parse_aliases(
        "died_on date_of_death death_date death_dt dod bene_death_dt deathtime"
    ),
    "age": _build_patient_aliases("age", "age_at_visit age_at_admission"),
    "gender": _build_patient_aliases("gender", "bene_sex_ident_cd sex_cd sex_code female"),
    "race": _build_patient_aliases("race", "bene_race_cd race_cd race_code"),
    "insurance": _build_patient_aliases("insurance", "payer_name financial_class plan_name pay1"),
    "disposition": parse_aliases(
        """disposition discharge_disposition ed_disposition disch_disp discharge_status
        discharge_status_code patient_discharge_status ptnt_dschrg_stus_cd dispub04 disp_ed
        dispuniform discharge_location disposition_code dispo"""
    ),
    "acuity": parse_aliases("acuity esi esi_level triage_level triage_acuity acuity_level"),
    "cost": [
        *LINE_COST_ALIASES,
        *parse_aliases(
            """cost total_cost paid_amount amount_paid paid_amt paid total_paid clm_pmt_amt
            mdcd_pd_amt allowed_amount total_claim_cost total_charges totchg totchg_ed charges"""
        ),
    ],
    "segment": parse_aliases("segment claim_segment"),
    "claim_line": parse_aliases(
        """claim_line claim_line_number claim_line_num clm_line_num line_number line_num line_no"""
    ),
    "drg": parse_aliases("drg ms_drg apr_drg drg_code drg_cd clm_drg_cd"),
    "rank": parse_aliases(
        """rank seq_num seq sequence sequence_number dx_seq dx_rank diagnosis_sequence priority
        diagnosis_rank diagnosis_priority is_principal is_primary principal primary primary_dx_yn"""
    ),
    "measure": parse_aliases(
        """measure loinc loinc_code lab_code test_code lab lab_name lab_test test test_name
        component component_name vital vital_sign vital_name measurement observation_code itemid"""
    ),
    "value": parse_aliases(
        "valuenum value result_value result lab_value numeric_value ord_num_value"
    ),
    "service": parse_aliases("place_of_service pos pos_cd revenue_code rev_code rev_cd rev_cntr"),
    **ALIASES_BY_COVERAGE_FIELD,
    **ALIASES_BY_SOCIAL_FIELD,
}
_ICD_PATTERN = r"(icd(9|10)?(cm)?|i10)"
_CODE_SUFFIX_PATTERN = r"(codes?|cd)?"
_DIAGNOSIS_PATTERN = (
    rf"{_ICD_PATTERN}?(diagnos[ie]s|diag|dx|dgns){_ICD_PATTERN}?{_CODE_SUFFIX_PATTERN}"
)
PRINCIPAL_DIAGNOSIS_PATTERN = re.compile(
    r"(principal|primary|prncpal|prin|main)"
    rf"({_DIAGNOSIS_PATTERN}|{_ICD_PATTERN}{_CODE_SUFFIX_PATTERN})"
)
# List columns can be numbered, as in ICD9_DGNS_CD_1. Code patterns precede name patterns.
PATTERNS_BY_LIST_FIELD = {
    "diagnoses": [
        rf"(principal|primary|prncpal|prin|main|secondary|other|ed|discharge|final)?"
        rf"({_DIAGNOSIS_PATTERN}|{_ICD_PATTERN}{_CODE_SUFFIX_PATTERN})",
        rf"(admitting|admit|admtng|admtg){_DIAGNOSIS_PATTERN}",
    ],
    "medications": [
        "|".join(DRUG_CODE_ALIASES[:-1]) + "|(medication|med|drug)codes?",
        r"(medications?|meds?|drugs?|genericname)(name)?",
    ],
    "procedures": [
        rf"(principal|primary)?{_ICD_PATTERN}?"
        rf"(procedures?|proc|prcdr|pr|icd10pcs|cpt|hcpcs){_CODE_SUFFIX_PATTERN}"
    ],
    "orders": [r"orders?(codes?)?", r"order(name|description|type)"],
}
NUMBERED_PATTERNS_BY_LIST_FIELD = {
    field: [re.compile(rf"(?:{pattern})(?P<n>\d{{0,3}})(code)?") for pattern in patterns]
    for field, patterns in PATTERNS_BY_LIST_FIELD.items()
}
VITAL_SIGN_BY_ALIAS = {
    normalize_column_name(alias): name for alias, name in clinical_codes.VITAL_SIGN_BY_ALIAS.items()
}
VITAL_SIGN_BY_ALIAS |= dict.fromkeys(parse_aliases("bp blood_pressure"), "blood pressure")
VITAL_SIGN_BY_ALIAS |= {
    prefix + name: VITAL_SIGN_BY_ALIAS[name]
    for prefix in ("triage", "initial")
    for name in VITAL_SIGN_BY_ALIAS
}

MAPPABLE_FIELDS = [
    *ALIASES_BY_TIMESTAMP_FIELD,
    *ALIASES_BY_SCALAR_FIELD,
    *PATTERNS_BY_LIST_FIELD,
    *dict.fromkeys(clinical_codes.VITAL_SIGN_BY_ALIAS.values()),
]
HOSPITAL_ONLY_FIELDS = [field for field in MAPPABLE_FIELDS if field not in ALIASES_BY_FIELD]
KNOWN_ALIASES = set(VITAL_SIGN_BY_ALIAS).union(
    *ALIASES_BY_TIMESTAMP_FIELD.values(), *ALIASES_BY_SCALAR_FIELD.values()
)


def is_known_column(column: str) -> bool:
    name = normalize_column_name(column)
    return name in KNOWN_ALIASES or any(
        pattern.fullmatch(name)
        for patterns in NUMBERED_PATTERNS_BY_LIST_FIELD.values()
        for pattern in patterns
    )
