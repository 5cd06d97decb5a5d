"""Column aliases of each dispatch field, in order of preference, and their normalization."""

import re

UTC_SUFFIX_PATTERN = re.compile(r"utc\W*$", re.IGNORECASE)
# Unit suffixes other than years stay in the name, so "Age (months)" does not match "age".
_PARENTHETICAL_PATTERN = re.compile(r"[(\[](?!months|days).*?([)\]]|$)", re.IGNORECASE)
_MAX_COLUMN_NAME_CHARS = 200


def normalize_column_name(column: str) -> str:
    """Return the canonical form of `column`, equal for "Incident #" and "INCIDENT_NO"."""
    name = UTC_SUFFIX_PATTERN.sub("", column[:_MAX_COLUMN_NAME_CHARS])
    name = _PARENTHETICAL_PATTERN.sub("", name) or column
    name = re.sub(r"[\W_]", "", name.casefold().replace("#", "number")) or column
    name = re.sub(r"^pt", "patient", name).replace("dateandtime", "datetime")
    return re.sub(r"(num|nbr|nr|no)$", "number", name)


def parse_aliases(text: str) -> list[str]:
    return [normalize_column_name(name) for name in text.split()]


def _build_patient_aliases(text: str) -> list[str]:
    return [prefix + name for name in parse_aliases(text) for prefix in ("patient", "")]


ALIASES_BY_FIELD = {
    "incident_id": parse_aliases(
        """incident_id incident_number master_incident_number cad_incident_id cad_incident_number
        ems_incident_number inc_number inc_id inci_id eResponse.03 ems_call_number call_number
        call_id cad_number cad_id cad_event_number cad_call_number event_number event_id cfs_number
        run_number run_id response_number dispatch_number dispatch_id alarm_number incident_key
        trip_number incident"""
    ),
    "record_id": parse_aliases("record_id pcr_number pcr_id epcr_number epcr_id eRecord.01"),
    "updated_at": parse_aliases(
        "updated_at last_updated last_modified modified_at date_modified modified_date updated"
    ),
    "void": parse_aliases("void voided is_void is_deleted deleted"),
    "patient_id": parse_aliases(
        """patient_id ems_patient_id patient_identifier person_id master_patient_id mpi mrn
        patient_mrn medical_record_number patient_key patient_number client_id ePatient.01"""
    ),
    "full_name": parse_aliases("patient_full_name patient_name full_name client_name patient name"),
    "first_name": _build_patient_aliases(
        "first_name given_name name_first fname first ePatient.03"
    ),
    "last_name": _build_patient_aliases(
        "last_name surname family_name name_last lname last ePatient.02"
    ),
    "birth_date": _build_patient_aliases(
        "birth_date date_of_birth dob birthday birth_dt ePatient.17"
    ),
    "address": _build_patient_aliases(
        """address home_address street_address incident_address scene_address address_1
        full_address incident_street_address block_address location_address ePatient.05 eScene.15"""
    ),
    "phone": _build_patient_aliases(
        "phone phone_number home_phone telephone cell_phone ePatient.18"
    ),
    "call_type": parse_aliases(
        "call_type type_of_service_requested service_requested service_type run_type eResponse.05"
    ),
    "dispatch_reason": parse_aliases(
        """dispatch_reason complaint_reported_by_dispatch incident_complaint_reported_by_dispatch
        dispatch_complaint eDispatch.01 nature_of_call call_nature nature problem problem_nature
        final_call_type initial_call_type incident_type_description incident_type_desc inc_type_desc
        call_type_description incident_type inc_type event_type nature_code call_description
        emd_complaint emd_code incident_type_code inc_type_code reason type description"""
    ),
    "chief_complaint": _build_patient_aliases(
        "chief_complaint primary_complaint complaint eSituation.04"
    ),
    "impression": parse_aliases(
        """impression primary_impression provider_primary_impression providers_primary_impression
        situation_provider_primary_impression provider_impression eSituation.11"""
    ),
    "disposition": parse_aliases(
        """disposition incident_patient_disposition patient_disposition incident_disposition
        call_disposition final_disposition call_final_disposition eDisposition.12
        transport_disposition type_of_call dispo outcome incident_disposition_code
        disposition_code"""
    ),
    "destination": parse_aliases(
        """destination type_destination destination_type type_of_destination destination_name
        transported_to receiving_facility hospital eDisposition.21 eDisposition.01"""
    ),
    "lift_assist": parse_aliases("lift_assist bigram_lift_assist is_lift_assist lift_assist_flag"),
    "sickle_cell": parse_aliases("sickle_cell bigram_sickle_cell is_sickle_cell sickle_cell_flag"),
    "age": _build_patient_aliases("age age_in_years age_years ePatient.15"),
    "age_units": _build_patient_aliases("age_units age_unit ePatient.16"),
    "gender": _build_patient_aliases("gender gender_clean sex ePatient.13"),
    "race": _build_patient_aliases("race race_clean race_ethnicity ePatient.14"),
    "homeless": _build_patient_aliases("homeless homeless2 is_homeless homeless_flag unhoused"),
    "insurance": _build_patient_aliases(
        """insurance primary_insurance primary_payer payer payor insurance_type insurance_company
        primary_method_of_payment ePayment.01"""
    ),
    "public_insurance": parse_aliases("public_insurance"),
    "zip_code": _build_patient_aliases(
        """zip_code zip home_zip home_zip_code postal_code home_postal_code zip5 incident_zip
        incident_zip_code scene_zip scene_zip_code scene_postal_code zipcode_of_incident
        ePatient.09 eScene.19"""
    ),
    "transfer": parse_aliases("transfer_indicator"),
    "standby": parse_aliases("standby_indicator"),
}

# Stems of columns usable as the dispatch time, in order of preference. "" matches plain "Date".
_TIME_COLUMN_STEMS = [
    *parse_aliases(
        """dispatched dispatch unit_notified_by_dispatch incident_unit_notified_by_dispatch
        unit_dispatched unit_notified incident inc call call_received received psap_call alarm alm
        notify notified 911 event response create created call_created entry reported open
        service run"""
    ),
    "",
]


def _expand_alias_templates(templates: str) -> list[list[str]]:
    return [
        [template.format(stem) for template in templates.split()] for stem in _TIME_COLUMN_STEMS
    ]


# Each list has one group of aliases per stem.
TIMESTAMP_ALIAS_GROUPS = _expand_alias_templates(
    "{}at {}datetime datetime{} datetimeof{} {}timestamp {}dttm {}ts {}"
)
TIMESTAMP_ALIAS_GROUPS[0].append(normalize_column_name("eTimes.03"))
DATE_ALIAS_GROUPS = _expand_alias_templates("{}date date{} dateof{} {}dt")
TIME_ALIAS_GROUPS = _expand_alias_templates("time{} {}time timeof{} {}tm")
# Columns of the call-received time, the fallback for a blank dispatch time.
CALL_RECEIVED_ALIASES = [
    name
    for stem, timestamp_aliases, date_aliases, time_aliases in zip(
        _TIME_COLUMN_STEMS,
        TIMESTAMP_ALIAS_GROUPS,
        DATE_ALIAS_GROUPS,
        TIME_ALIAS_GROUPS,
        strict=True,
    )
    if stem in parse_aliases("call call_received received psap_call alarm 911 incident")
    for name in timestamp_aliases + date_aliases + time_aliases
]
# Time columns that combine with any stem's date. "Response Time" is excluded: it is a duration.
GENERIC_TIME_ALIASES = parse_aliases(
    "time call_time time_of_call time_received alarm_time incident_time dispatch_time "
    "time_dispatched"
)

DISPATCH_TIME_ALIASES = {
    *aliases for aliases in (*TIMESTAMP_ALIAS_GROUPS, *DATE_ALIAS_GROUPS, *TIME_ALIAS_GROUPS)
}
KNOWN_ALIASES = DISPATCH_TIME_ALIASES.union(*ALIASES_BY_FIELD.values())
