import pytest

from resight.data.benchmarks.subset import first_identities
from resight.errors import InputError


def test_first_identities_uses_natural_order_and_keeps_test_rows(parse_table):
    crops = parse_table("path,identity,split\na,10,\nb,2,\nc,1,query\nd,,\ne,9,\nf,2,\ng,10,gallery\n")
    assert "".join(first_identities(crops, 2).paths) == "bcefg"
    assert "".join(first_identities(crops, 500).paths) == "abcefg"


def test_first_identities_requires_identities_and_positive_count(parse_table):
    with pytest.raises(InputError, match="no train row has an identity"):
        first_identities(parse_table("path\na\n"), 1)
    with pytest.raises(InputError, match=r"count must be .* >= 1, got 0"):
        first_identities(parse_table("path,identity\na,1\n"), 0)
