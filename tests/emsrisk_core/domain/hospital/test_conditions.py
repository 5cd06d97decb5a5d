"""The packaged comorbidity tables, compared with pycomorb, from which they are derived."""

from importlib import import_module

import pytest

from emsrisk_core.domain.hospital.conditions import _load_definition


@pytest.mark.parametrize(
    ("index", "weight_column"),
    [("charlson", "charlson_weights"), ("elixhauser", "van_walraven_weights")],
)
def test_packaged_tables_equal_pycomorb(index, weight_column):
    # pycomorb exports a function with the same name as each of these modules.
    module = import_module(f"pycomorb.{index.title()}ComorbidityIndex")
    pycomorb_table, severity_rules = module.weighted_definitions(
        index.upper(), module.DEFINITION_FILES["quan"], "quan", module.CANONICAL_RULES
    )
    pycomorb_table = pycomorb_table.filter(pycomorb_table["category"] != "Age").sort("index")
    categories = pycomorb_table["category"].to_list()

    definition = _load_definition(index)

    # The first letter is lowercased, except in acronyms.
    assert definition.condition_names == [
        name[0].lower() + name[1:] if name[1].islower() else name for name in categories
    ]
    assert definition.prefixes_by_icd_revision == {
        revision: [tuple(codes.split("|")) for codes in pycomorb_table[f"icd{revision}_codes"]]
        for revision in (9, 10)
    }
    assert definition.weights.tolist() == pycomorb_table[weight_column].to_list()
    assert sorted(definition.severity_pairs) == sorted(
        (categories.index(severe), categories.index(mild)) for severe, mild in severity_rules
    )
