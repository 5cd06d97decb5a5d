import pytest

from emsrisk_core.formats.reference.codebook import read_codebook
from schemas.errors import UserError
from schemas.settings.county import HospitalSettings
from tests.support.hospital_files import write_files

CCSR_CSV = (
    "'ICD-10-CM CODE','ICD-10-CM CODE DESCRIPTION','Default CCSR CATEGORY OP',"
    "'Default CCSR CATEGORY DESCRIPTION OP','CCSR CATEGORY 1','CCSR CATEGORY 1 DESCRIPTION'\n"
    "'E119',\"Diabetes, plain\",'END002',Diabetes,'END002',Diabetes\n"
    "'B950',Strep,'XXX111',Unacceptable DX1,'INF003',Bacterial infections\n"
)


@pytest.mark.parametrize(
    "content",
    [
        CCSR_CSV,
        "code,group\nE11.9,Diabetes\nb95.0,Bacterial infections\n",
        "Our groups\n\nGroup;ICD-10\nDiabetes;E11.9\nBacterial infections;B95.0\n",
        "E11.9,Diabetes\nB95.0,Bacterial infections\n",
    ],
)
def test_grouper_layouts_are_parsed(tmp_path, content):
    codebook = read_codebook(HospitalSettings(groupers=write_files(tmp_path, a_csv=content)))
    assert codebook.groups == {"E119": "Diabetes", "B950": "Bacterial infections"}


@pytest.mark.parametrize(
    "content",
    [
        "J06.9\nR51\n",
        "code\nJ06.9\nR51\n",
        "code,description\nJ06.9,Cold\nR51,Headache\n",
        "code,non_emergent\nJ06.9,yes\nR51,Y\nI21,no\n",
        "J06.9,0.9\nR51,60%\nI21,0.5\n",
        "icd10,Non_Emergent,Emergent__PC_Treatable,ED_Care_Needed__not_Preventable\n"
        "J069,0.3,0.3,0.4\nR51,0.8,,0.2\nI21,0.1,0.4,0.5\n",
    ],
)
def test_non_emergent_table_layouts_are_parsed(tmp_path, content):
    [path] = write_files(tmp_path, a_csv=content)
    is_non_emergent_by_code = read_codebook(HospitalSettings(non_emergent=path)).non_emergent
    assert {
        code for code, is_non_emergent in is_non_emergent_by_code.items() if is_non_emergent
    } == {"J069", "R51"}


@pytest.mark.parametrize(
    ("content", "message"),
    [("code,emergent\nI21,1\n", "ambiguous"), ("code,non_emergent\nR51,7\n", "a.csv:2")],
)
def test_ambiguous_or_invalid_probability_column_is_rejected(tmp_path, content, message):
    [path] = write_files(tmp_path, a_csv=content)
    with pytest.raises(UserError, match=message):
        read_codebook(HospitalSettings(non_emergent=path))


def test_area_table_excludes_race_columns(tmp_path):
    [path] = write_files(
        tmp_path,
        a_csv="ZIP,Town,Median Income,PM2.5,pct_black,PctHispanic,pct_nonwhite,B02001_003E\n"
        '27401,Greensboro,"$41,200",8.5,40,9,60,5\n02134,Boston,-666666666,7,5,12,30,6\n',
    )
    assert read_codebook(HospitalSettings(area_table=path)).areas == {
        "median_income": {27401: 41_200},
        "pm2_5": {2134: 7, 27401: 8.5},
    }
