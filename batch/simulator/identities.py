"""Samples patients' identifying fields. Names and streets are fictitious."""

from itertools import product

import polars as pl
from numpy.random import Generator

from batch.simulator.period import DAYS_PER_YEAR, SimulationPeriod
from batch.simulator.sampling import sample_bernoulli, sample_labels, sample_labels_by_group

SURNAME_PREFIXES = """\
Wobble Fizzle Bumble Noodle Pickle Doodle Giggle Muffin Waffle Puddle Snuggle Jumble
Crumpet Turnip Gizmo Kazoo Tumble Sprocket Widget Zigzag Quibble Dazzle Nibble Rumble Squiggle
Toffee Yodel Igloo Lollop Oodle Umlaut Vortex Eggnog Acorn Hiccup Jelly Kumquat Marzipan Pretzel
Scribble Teacup Whisker Bobbin Custard Dumpling Flapjack Gumdrop Haiku Lantern Mitten"""
SURNAME_INFIXES = (
    "snap puff moon fern plum twig fog jam pip bop mop cog dew hop nut zip fluff wisp yam elf"
)
SURNAME_SUFFIXES = """\
worth wick ton bury field ford son berg dale shire stone wood brook more ley by gate
croft stead thorpe well ridge holm combe mere"""
FIRST_NAME_PREFIXES = """\
Zib Quon Blip Floon Gorp Snib Twil Vorp Wub Yib Plim Drib Klee Murb Nurb Ozz Frob
Glim Jub Thrum Zorb Skib Brull Crin Umb Ibb Eep Hux Lurr Arp"""
FIRST_NAME_SUFFIXES_BY_GENDER = {
    "Female": "ella etta ina abel ora issa anda ithy",
    "Male": "bert wald ington ulus imer opher rick mund",
}
STREET_SUFFIXES = "Pretend Lane,Imaginary Road,Make-Believe Way,Fictional Street,Nowhere Court"

ZIP_CODE_WEIGHTS_BY_RACE = {
    "Black": {
        "27405": 22, "27406": 22, "27401": 13, "27260": 11, "27407": 9, "27265": 6, "27403": 4,
        "27410": 3, "27262": 3, "27455": 2, "27409": 2, "27301": 2, "27214": 1,
    },
    "Others": {
        "27410": 14, "27265": 11, "27407": 11, "27406": 9, "27405": 7, "27455": 6, "27262": 6,
        "27408": 5, "27403": 5, "27409": 4, "27282": 4, "27260": 3, "27401": 3, "27358": 3,
        "27249": 3, "27214": 2, "27301": 2, "27310": 2,
    },
}  # fmt: skip
# The weight of "" (null) is high because crews often record no payer.
PAYER_WEIGHTS_BY_GROUP = {
    "older": {
        "Medicare": 26, "Medicare Advantage": 8, "NC Medicaid": 2, "Humana": 7,
        "UnitedHealthcare": 7, "Self Pay": 2, "": 48,
    },
    "high_need": {
        "NC Medicaid": 17, "Medicare": 7, "Blue Cross Blue Shield": 8, "Self Pay": 16, "": 52,
    },
    "others": {
        "NC Medicaid": 11, "Blue Cross Blue Shield": 14, "UnitedHealthcare": 6, "Aetna": 4,
        "Cigna": 3, "Self Pay": 12, "": 50,
    },
}  # fmt: skip


def add_identity_columns(
    rng: Generator, patients: pl.DataFrame, period: SimulationPeriod
) -> pl.DataFrame:
    """Add the columns that are constant across a patient's calls."""
    size = len(patients)
    zip_code_groups, payer_groups = patients.select(
        zip_code_group=pl.when(pl.col("race") == "Black")
        .then(pl.lit("Black"))
        .otherwise(pl.lit("Others")),
        payer_group=pl.when(pl.col("birth_day") < -65 * DAYS_PER_YEAR)
        .then(pl.lit("older"))
        .when(pl.col("is_chronic") | pl.col("homeless"))
        .then(pl.lit("high_need"))
        .otherwise(pl.lit("others")),
    )
    patients = patients.with_columns(
        patient_id="SIM" + pl.col("person_id").cast(pl.String).str.zfill(8),
        birth_date=pl.lit(period.start_midnight.date())
        + pl.duration(days=pl.col("birth_day").floor().cast(pl.Int64)),
        gender=sample_labels(rng, {"Female": 53, "Male": 47}, size),
        address=pl.when(~pl.col("homeless")).then(_sample_addresses(rng, size)),
        phone=pl.when(sample_bernoulli(rng, 0.8, size)).then(_sample_phone_numbers(rng, size)),
        zip_code=sample_labels_by_group(rng, zip_code_groups, ZIP_CODE_WEIGHTS_BY_RACE),
        insurance=sample_labels_by_group(rng, payer_groups, PAYER_WEIGHTS_BY_GROUP),
    )
    return _add_unique_names(rng, patients)


def _add_unique_names(rng: Generator, patients: pl.DataFrame) -> pl.DataFrame:
    """Add names, resampling surnames until each (name, birth date) pair is unique."""
    first_name_weights_by_gender = {
        gender: _build_zipf_name_weights(rng, FIRST_NAME_PREFIXES, suffixes)
        for gender, suffixes in FIRST_NAME_SUFFIXES_BY_GENDER.items()
    }
    surname_weights = _build_zipf_name_weights(
        rng, SURNAME_PREFIXES, SURNAME_INFIXES, SURNAME_SUFFIXES
    )
    patients = patients.with_columns(
        first_name=sample_labels_by_group(rng, patients["gender"], first_name_weights_by_gender),
        last_name=sample_labels(rng, surname_weights, len(patients)),
    )
    is_first_occurrence = pl.struct("first_name", "last_name", "birth_date").is_first_distinct()
    while not (is_unique := patients.select(is_first_occurrence).to_series()).all():
        resampled_surnames = sample_labels(rng, surname_weights, len(patients))
        patients = patients.with_columns(
            last_name=patients["last_name"].zip_with(is_unique, resampled_surnames)
        )
    return patients


def _build_zipf_name_weights(rng: Generator, *syllable_lists: str) -> dict[str, float]:
    """Return a Zipf weight for each name in the Cartesian product of `syllable_lists`."""
    names = [
        "".join(syllables) for syllables in product(*(text.split() for text in syllable_lists))
    ]
    ranks = rng.permutation(len(names))
    return {name: 1 / (rank + 12) for name, rank in zip(names, ranks, strict=True)}


def _sample_addresses(rng: Generator, size: int) -> pl.Expr:
    name_parts = product(SURNAME_PREFIXES.split(), STREET_SUFFIXES.split(","))
    street_weights = {f"{stem} {suffix}": 1 for stem, suffix in name_parts}
    house_numbers = pl.Series(rng.integers(1, 5000, size))
    return pl.format("{} {}", house_numbers, sample_labels(rng, street_weights, size))


def _sample_phone_numbers(rng: Generator, size: int) -> pl.Expr:
    """Sample `size` numbers in the reserved range 555-0100 to 555-0199, with random area codes."""
    area_codes = rng.integers(201, 990, size)
    line_numbers = rng.integers(100, 200, size)
    return pl.format("{}-555-0{}", pl.Series(area_codes), pl.Series(line_numbers))
