"""Normalizes ids, names and birth dates, and resolves identities to patients.

A patient is identified by `patient_id` or, if it is absent, by name and birth date.
"""

import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from functools import cache, lru_cache

import msgspec
from msgspec.structs import replace

from emsrisk_core.domain.records.record import (
    EMPTY_RECORD,
    IdentityLink,
    MergedRecord,
    PatientIdentity,
    Record,
)
from schemas.events import AnyEvent
from schemas.patients import PatientListRow
from schemas.settings.county import IdentityRule

# Prefix of a patient id that is a hospital's medical record number.
MRN_PREFIX = "mrn:"

# Treating these as ids would merge all unidentified patients into one false super user.
_PLACEHOLDER_ID_PATTERN = re.compile(
    r"[\W_0x]*|9{4,}|-1|n/?a|nan|null|none|tbd|test|unk(nown)?|unidentified|anonymous|refused"
    r"|(not|no|unknown)\W?(id|patient|pt|recorded|available|applicable|known)|(john|jane)\W?doe"
)
_PLACEHOLDER_NAME_PATTERN = re.compile(
    r"unk|unkn|unknown|unidentified|anonymous|refused|none|null|test|patient|pt|fnu|lnu|x+"
    r"|noname|notrecorded|trauma|unknown(male|female)"
)
_DOE_PLACEHOLDER_FIRST_NAMES = {"john", "jane", "baby", "j", "male", "female", "jon"}
_NAME_SUFFIX_PATTERN = re.compile(r" (jr|sr|ii|iii|iv)\.?$")


def build_id_key(patient_id: str) -> str | None:
    text = patient_id.strip().casefold()
    if _PLACEHOLDER_ID_PATTERN.fullmatch(text):
        return None
    # Spreadsheets drop the leading zeros of numeric ids.
    return "id:" + (text.lstrip("0") if text.isdigit() else text)


def normalize_name(first_name: str | None, last_name: str | None) -> str | None:
    normalized_first_name = _normalize_name_part(first_name or "")
    normalized_last_name = _normalize_name_part(last_name or "")
    if not (normalized_first_name and normalized_last_name) or (
        normalized_last_name == "doe" and normalized_first_name in _DOE_PLACEHOLDER_FIRST_NAMES
    ):
        return None
    return f"{normalized_first_name} {normalized_last_name}"


def build_name_key(name: str, birth_date: str) -> str:
    """Return a key without spaces, since sources split "Mary Ann Quill" differently."""
    return f"name:{name.replace(' ', '')}|{birth_date}"


def split_full_name(name: str) -> tuple[str, str]:
    """Split "FIRST LAST" into a first name and a last name."""
    first_name, _, last_name = _NAME_SUFFIX_PATTERN.sub(
        "", " ".join(name.casefold().split())
    ).rpartition(" ")
    return first_name, last_name


def normalize_birth_date(birth_date: str | None) -> str | None:
    return birth_date if birth_date and birth_date > "1901-01-01" else None


@lru_cache(maxsize=65_536)
def _normalize_name_part(name: str) -> str:
    """Remove case, accents, punctuation, a suffix and a trailing initial; "" for a placeholder."""
    words = unicodedata.normalize("NFKD", name).casefold().replace(",", " ").split()
    text = _NAME_SUFFIX_PATTERN.sub("", " ".join(words))
    letters = "".join(filter(str.isalpha, re.sub(r"(?<=\S[^\s.]) \w\.?$", "", text)))
    return "" if _PLACEHOLDER_NAME_PATTERN.fullmatch(letters) else letters


def extract_identity(record: Record) -> PatientIdentity:
    name_key = None
    if birth_date := normalize_birth_date(record.birth_date):
        name = normalize_name(record.first_name, record.last_name)
        name_key = name and build_name_key(name, birth_date)
    # With both an MRN and a dispatch id linked to it, a name key would be ambiguous.
    if not record.patient_id or (name_key and record.patient_id.startswith(MRN_PREFIX)):
        return PatientIdentity(None, name_key)
    return PatientIdentity(build_id_key(record.patient_id), name_key)


def extract_identity_link(identity: PatientIdentity, record: Record) -> tuple[str, str] | None:
    """Return (source key, target key): name to id, or medical record number to name."""
    id_key, name_key = identity
    if name_key and id_key:
        return name_key, id_key
    if name_key and (record.patient_id or "").startswith(MRN_PREFIX):
        return build_id_key(record.patient_id or "") or "", name_key
    return None


def derive_id_from_name(record: Record | AnyEvent) -> str | None:
    """Return the normalized name as the patient id, which merges patients with equal names."""
    return normalize_name(record.first_name, record.last_name) or record.patient_id


RECORD_TRANSFORMS_BY_IDENTITY_RULE: dict[IdentityRule, Callable[[Record], Record]] = {
    "id": lambda record: record,
    "name": lambda record: replace(record, patient_id=derive_id_from_name(record)),
}


def resolve_linked_key(key: str, linked_keys: Collection[str]) -> str:
    """Return the element of `linked_keys` if there is exactly one, otherwise `key`."""
    return next(iter(linked_keys)) if len(linked_keys) == 1 else key


def format_full_name(record: Record) -> str:
    return " ".join(filter(None, (record.first_name, record.last_name)))


def build_row_identity_keys(row: PatientListRow, rule: IdentityRule) -> list[str]:
    """Return keys by descending reliability: id, name with birth date, name if `rule` allows."""
    record = replace(
        EMPTY_RECORD,
        patient_id=row.patient_id,
        first_name=row.first_name,
        last_name=row.last_name,
        birth_date=row.birth_date.isoformat() if row.birth_date else None,
    )
    name = normalize_name(row.first_name, row.last_name) if rule == "name" else None
    return [key for key in (*extract_identity(record), build_id_key(name or "")) if key]


def follow_aliases(key: str, get_target: Callable[[str], str]) -> str:
    """Apply `get_target` from `key` up to a fixed point, or to the smallest key of a cycle.

    A merge in one direction and a link in the other form a cycle, which is one patient.
    """
    path: list[str] = []
    while (target := get_target(key)) != key:
        path.append(key)
        if target in path:
            return min(path[path.index(target) :])
        key = target
    return key


# Serialized by position, so new fields go at the end.
class Alias(msgspec.Struct, array_like=True, omit_defaults=True, gc=False):
    # For a name: the incident count of each id seen with it, so that a link can be removed.
    link_counts: dict[str, int] = {}
    merged_into: str | None = None  # set by a user's decision
    former_patients: list[str] = []  # pseudonyms that had records before they resolved to this one


EMPTY_ALIAS = Alias()


class AliasResolver:
    """Resolves identities to patients, caching the aliases that `read_aliases` returns.

    The caller must store `modified_aliases`.
    """

    def __init__(
        self,
        read_aliases: Callable[[Sequence[str]], Mapping[str, Alias]],
        derive_pseudonym: Callable[[str], str],
    ) -> None:
        self._read_aliases = read_aliases
        self.derive_pseudonym = cache(derive_pseudonym)
        self.modified_aliases: dict[str, Alias] = {}
        self._aliases_by_pseudonym: dict[str, Alias] = {}
        self._original_patients: dict[str, str] = {}  # initial resolution by modified pseudonym

    def resolve_identity(self, identity: PatientIdentity) -> str:
        return self.resolve_pseudonym(self._derive_identity_pseudonym(identity))

    def resolve_pseudonym(self, pseudonym: str) -> str:
        if (
            self._aliases_by_pseudonym.get(pseudonym) is EMPTY_ALIAS
        ):  # fast path; runs once per event
            return pseudonym
        return follow_aliases(pseudonym, self._get_target)

    def prefetch_aliases(self, pseudonyms: Iterable[str]) -> None:
        """Read in batches the aliases that resolving `pseudonyms` would read one at a time."""
        while uncached_pseudonyms := list(set(pseudonyms) - self._aliases_by_pseudonym.keys()):
            aliases = self._read_aliases(uncached_pseudonyms)
            self._aliases_by_pseudonym |= {
                **dict.fromkeys(uncached_pseudonyms, EMPTY_ALIAS),
                **aliases,
            }
            pseudonyms = [self._get_target(pseudonym) for pseudonym in aliases]

    def prefetch_identities(self, incidents: Iterable[Sequence[MergedRecord]]) -> None:
        self.prefetch_aliases(
            self._derive_identity_pseudonym(merged.identity)
            for merged_records in incidents
            for merged in merged_records
        )

    def extract_links(self, merged_records: Sequence[MergedRecord]) -> list[IdentityLink]:
        links = [
            (self.derive_pseudonym(link[0]), self.derive_pseudonym(link[1]))
            for identity, record, _ in merged_records
            if (link := extract_identity_link(identity, record))
        ]
        return sorted(set(links)) if len(links) > 1 else links

    def update_link_counts(self, deltas: Counter[IdentityLink]) -> None:
        self.prefetch_aliases(pseudonym for link in deltas for pseudonym in link)
        # Incrementing an existing link, which is the usual case, cannot change a resolution.
        self._save_original_patients(
            source
            for (source, target), delta in deltas.items()
            if delta < 0 or target not in self._aliases_by_pseudonym[source].link_counts
        )
        for (source, target), delta in deltas.items():
            alias = self._aliases_by_pseudonym[source]
            counts_by_target = {
                **alias.link_counts,
                target: alias.link_counts.get(target, 0) + delta,
            }
            if not counts_by_target[target]:
                del counts_by_target[target]
            self._set_alias(
                source, Alias(counts_by_target, alias.merged_into, alias.former_patients)
            )

    def set_merge_target(self, pseudonym: str, target: str | None) -> None:
        """Merge `pseudonym` into `target`. A `target` of None reverts the merge."""
        self._save_original_patients([pseudonym])
        self._set_alias(
            pseudonym, replace(self._aliases_by_pseudonym[pseudonym], merged_into=target)
        )

    def get_moves(self) -> dict[str, tuple[str, str]]:
        """Return the old and new patient of each pseudonym whose resolution has changed."""
        return {
            pseudonym: (old_patient, new_patient)
            for pseudonym, old_patient in self._original_patients.items()
            if (new_patient := self.resolve_pseudonym(pseudonym)) != old_patient
        }

    def add_former_patient(self, former_patient: str, patient: str) -> None:
        """Store the reverse edge, so that journal entries under `former_patient` are found."""
        alias = self._get_alias(patient)
        former_patients = sorted({*alias.former_patients, former_patient})
        self._set_alias(patient, replace(alias, former_patients=former_patients))

    def get_linked_ids(self, pseudonym: str) -> set[str]:
        return set(self._get_alias(pseudonym).link_counts)

    def list_members(self, patient: str) -> list[str]:
        """Return `patient` and the former patients that still resolve to it."""
        members = [patient]
        for member in members:
            members += [
                pseudonym
                for pseudonym in self._get_alias(member).former_patients
                if pseudonym not in members and self.resolve_pseudonym(pseudonym) == patient
            ]
        return members

    def _derive_identity_pseudonym(self, identity: PatientIdentity) -> str:
        return self.derive_pseudonym(identity.id_key or identity.name_key or "")

    def _save_original_patients(self, pseudonyms: Iterable[str]) -> None:
        patients_by_pseudonym = {
            pseudonym: self.resolve_pseudonym(pseudonym) for pseudonym in pseudonyms
        }
        self._original_patients = patients_by_pseudonym | self._original_patients

    def _get_alias(self, pseudonym: str) -> Alias:
        if pseudonym not in self._aliases_by_pseudonym:
            self.prefetch_aliases([pseudonym])
        return self._aliases_by_pseudonym[pseudonym]

    def _get_target(self, pseudonym: str) -> str:
        alias = self._get_alias(pseudonym)
        return alias.merged_into or resolve_linked_key(pseudonym, alias.link_counts)

    def _set_alias(self, pseudonym: str, alias: Alias) -> None:
        self._aliases_by_pseudonym[pseudonym] = self.modified_aliases[pseudonym] = alias
