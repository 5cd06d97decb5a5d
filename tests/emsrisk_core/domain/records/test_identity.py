"""Resolution of pseudonyms through links and merges."""

from collections import Counter

import pytest
from msgspec.structs import replace

from emsrisk_core.domain.records.identity import Alias, AliasResolver, follow_aliases
from emsrisk_core.domain.records.incidents import merge_revisions
from emsrisk_core.domain.records.record import EMPTY_RECORD, PatientIdentity


def make_resolver(aliases_by_pseudonym, read_batches=None):
    """Return a resolver that appends each batch of pseudonyms that it reads to `read_batches`."""

    def read_aliases(pseudonyms):
        if read_batches is not None:
            read_batches.append(sorted(pseudonyms))
        return {
            pseudonym: aliases_by_pseudonym[pseudonym]
            for pseudonym in pseudonyms
            if pseudonym in aliases_by_pseudonym
        }

    return AliasResolver(read_aliases, str.upper)


@pytest.mark.parametrize(
    ("targets", "key", "expected"),
    [
        pytest.param({}, "a", "a", id="no-alias"),
        pytest.param({"a": "b", "b": "c"}, "a", "c", id="chain"),
        pytest.param({"a": "b", "b": "a"}, "a", "a", id="cycle-from-smallest-key"),
        pytest.param({"a": "b", "b": "a"}, "b", "a", id="cycle-from-largest-key"),
        pytest.param({"a": "d", "d": "b", "b": "c", "c": "d"}, "a", "b", id="chain-into-cycle"),
    ],
)
def test_follow_aliases_returns_fixed_point_or_smallest_cycle_key(targets, key, expected):
    assert follow_aliases(key, lambda source: targets.get(source, source)) == expected


@pytest.mark.parametrize(
    ("aliases_by_pseudonym", "expected"),
    [
        pytest.param({}, "NAME", id="no-alias"),
        pytest.param({"NAME": Alias({"A": 2})}, "A", id="one-link"),
        pytest.param({"NAME": Alias({"A": 9, "B": 1})}, "NAME", id="ambiguous-links"),
        pytest.param({"NAME": Alias({"A": 1}, "B")}, "B", id="merge-overrides-link"),
        pytest.param({"NAME": Alias({"A": 1}), "A": Alias({}, "B")}, "B", id="link-then-merge"),
        pytest.param({"NAME": Alias({"A": 1}), "A": Alias({}, "NAME")}, "A", id="cycle"),
    ],
)
def test_name_resolves_through_links_and_merges(aliases_by_pseudonym, expected):
    resolver = make_resolver(aliases_by_pseudonym)
    assert resolver.resolve_identity(PatientIdentity(None, "name")) == expected
    assert resolver.resolve_pseudonym("NAME") == expected
    assert resolver.modified_aliases == {}


def test_id_key_takes_precedence_over_name_key():
    resolver = make_resolver({"NAME": Alias({"A": 1})})
    assert resolver.resolve_identity(PatientIdentity("b", "name")) == "B"


def test_prefetch_reads_one_batch_per_depth_and_caches_misses():
    read_batches = []
    resolver = make_resolver({"A": Alias({}, "C"), "B": Alias({}, "D")}, read_batches)
    resolver.prefetch_aliases(["A", "B", "E"])
    assert [resolver.resolve_pseudonym(pseudonym) for pseudonym in "ABE"] == ["C", "D", "E"]
    assert read_batches == [["A", "B", "E"], ["C", "D"]]


@pytest.mark.parametrize(
    ("link_counts", "deltas", "expected_counts", "expected_move"),
    [
        pytest.param({}, {"A": 1}, {"A": 1}, ("NAME", "A"), id="first-link"),
        pytest.param({"A": 1}, {"A": 1}, {"A": 2}, None, id="increment"),
        pytest.param({"A": 2}, {"A": -1}, {"A": 1}, None, id="decrement"),
        pytest.param({"A": 1}, {"A": -1}, {}, ("A", "NAME"), id="last-link-removed"),
        pytest.param({"A": 1}, {"B": 1}, {"A": 1, "B": 1}, ("A", "NAME"), id="second-id"),
        pytest.param({"A": 1}, {"A": -1, "B": 1}, {"B": 1}, ("A", "B"), id="corrected-id"),
    ],
)
def test_link_update_reports_moves(link_counts, deltas, expected_counts, expected_move):
    stored_alias = Alias(dict(link_counts))
    resolver = make_resolver({"NAME": stored_alias})
    resolver.update_link_counts(
        Counter({("NAME", target): delta for target, delta in deltas.items()})
    )
    assert resolver.modified_aliases == {"NAME": Alias(expected_counts)}
    assert resolver.get_linked_ids("NAME") == set(expected_counts)
    assert resolver.get_moves() == ({"NAME": expected_move} if expected_move else {})
    assert stored_alias.link_counts == link_counts


def test_moves_are_relative_to_original_resolution():
    resolver = make_resolver({})
    resolver.set_merge_target("A", "B")
    resolver.set_merge_target("A", "C")
    assert resolver.get_moves() == {"A": ("A", "C")}
    resolver.set_merge_target("A", None)
    assert resolver.get_moves() == {}


def test_members_are_transitive_and_exclude_reverted_merges():
    resolver = make_resolver({})
    for source, target in [("A", "B"), ("B", "C"), ("D", "C")]:
        resolver.set_merge_target(source, target)
        resolver.add_former_patient(source, target)
    assert resolver.list_members("C") == ["C", "B", "D", "A"]
    resolver.set_merge_target("B", None)
    assert resolver.list_members("C") == ["C", "D"]
    assert resolver.list_members("B") == ["B", "A"]


@pytest.mark.parametrize(
    ("patient_ids", "expected"),
    [
        pytest.param([None], [], id="no-id"),
        pytest.param(["unknown"], [], id="placeholder-id"),
        pytest.param(["7", "007"], [("NAME:ALQUILL|1950-02-03", "ID:7")], id="duplicate-link"),
        pytest.param(["mrn:x:7"], [("ID:MRN:X:7", "NAME:ALQUILL|1950-02-03")], id="mrn"),
    ],
)
def test_extract_links(patient_ids, expected):
    record = replace(EMPTY_RECORD, first_name="Al", last_name="Quill", birth_date="1950-02-03")
    records = [replace(record, patient_id=patient_id) for patient_id in patient_ids]
    assert make_resolver({}).extract_links(merge_revisions(records)) == expected
