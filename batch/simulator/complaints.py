"""Complaint categories, with the weighted text values of each."""

from dataclasses import dataclass

type LabelWeights = dict[str, float]


@dataclass(frozen=True)
class ComplaintProfile:
    """Weighted values for each text field, where "" is null, and the transport probability."""

    dispatch_reason: LabelWeights
    chief_complaint: LabelWeights
    impression: LabelWeights
    transport_probability: float


PROFILE_BY_COMPLAINT = {
    "lift": ComplaintProfile(
        {"Lift Assist": 4, "Falls": 4, "Public Assist": 2},
        {"lift assist": 5, "LIFT ASSIST": 1, "needs lift-assist": 1, "cannot get up": 2, "": 1},
        {"Lift assist only": 4, "No Injury or Illness": 3, "Weakness": 3},
        0.08,
    ),
    "fall": ComplaintProfile(
        {"Falls": 9, "Traumatic Injury": 1},
        {"fall": 5, "hip pain": 2, "fell and hit head": 2, "": 1},
        {"Injury of Head": 3, "Injury of Hip": 2, "Weakness": 3, "No Injury or Illness": 2},
        0.7,
    ),
    "sickle": ComplaintProfile(
        {"Sick Person": 8, "Chest Pain": 1, "Back Pain": 1},
        {"sickle cell pain": 5, "SICKLE CELL CRISIS": 2, "pain all over": 3},
        {"Sickle Cell Crisis": 7, "Acute Pain": 3},
        0.97,
    ),
    "breathing": ComplaintProfile(
        {"Breathing Problem": 9, "Sick Person": 1},
        {"shortness of breath": 6, "trouble breathing": 3, "cough": 1},
        {"Respiratory Distress": 4, "COPD Exacerbation": 3, "Asthma": 2, "Pneumonia": 1},
        0.87,
    ),
    "heart": ComplaintProfile(
        {"Chest Pain": 8, "Heart Problems": 2},
        {"chest pain": 7, "heart racing": 2, "chest pressure": 1},
        {"Chest Pain": 6, "Cardiac Arrhythmia": 2, "Heart Failure": 1, "Anxiety": 1},
        0.88,
    ),
    "unwell": ComplaintProfile(
        {"Sick Person": 7, "Abdominal Pain": 2, "Diabetic Problem": 1},
        {"feeling weak": 3, "abdominal pain": 3, "nausea and vomiting": 2, "dizzy": 2, "": 1},
        {"Weakness": 4, "Abdominal Pain": 3, "Fever": 1, "Hyperglycemia": 1, "": 1},
        0.8,
    ),
    "neurological": ComplaintProfile(
        {"Unconscious/Fainting": 5, "Convulsions/Seizure": 3, "Stroke": 2},
        {"passed out": 4, "seizure": 3, "confused": 2, "": 1},
        {"Syncope": 4, "Seizure": 3, "Altered Mental Status": 2, "Stroke": 1},
        0.85,
    ),
    "behavioral": ComplaintProfile(
        {"Psychiatric Problem": 6, "Overdose/Poisoning": 4},
        {"anxiety": 4, "intoxicated": 3, "overdose": 2, "": 1},
        {"Behavioral Episode": 5, "Alcohol Use": 3, "Overdose": 2},
        0.72,
    ),
    "injury": ComplaintProfile(
        {"Traffic Accident": 6, "Traumatic Injury": 2, "Assault": 2},
        {"neck pain": 3, "back pain": 3, "laceration": 2, "no complaint": 2},
        {"Injury": 6, "Injury of Head": 2, "No Injury or Illness": 2},
        0.58,
    ),
    "death": ComplaintProfile(
        {"Cardiac Arrest": 8, "Unconscious/Fainting": 2},
        {"unresponsive": 5, "not breathing": 3, "": 2},
        {"Cardiac Arrest": 6, "Obvious Death": 4},
        0,
    ),
}

_ILLNESS_WEIGHTS: LabelWeights = {"breathing": 12, "heart": 12, "unwell": 28, "neurological": 12}
# Each key is a boolean column. A call uses the weights of the first column that is true.
COMPLAINT_WEIGHTS_BY_CALLER_TYPE: dict[str, LabelWeights] = {
    "is_fatal": {"death": 1},
    "has_sickle_cell": _ILLNESS_WEIGHTS | {"sickle": 120},
    "is_frail": _ILLNESS_WEIGHTS | {"fall": 30, "lift": 12, "injury": 2},
    "homeless": _ILLNESS_WEIGHTS | {"behavioral": 25, "injury": 12, "fall": 4},
    "is_chronic": _ILLNESS_WEIGHTS
    | {"breathing": 24, "behavioral": 8, "fall": 6, "injury": 4, "lift": 0.2},
    "is_older": _ILLNESS_WEIGHTS | {"fall": 18, "injury": 5, "behavioral": 2, "lift": 0.2},
    "is_other": _ILLNESS_WEIGHTS | {"injury": 28, "behavioral": 12, "fall": 5},
}
