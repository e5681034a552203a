from tests.interface import LISTING, listing


def test_the_public_interface_is_as_listed():
    listed, found = LISTING.read_text().splitlines(), listing().splitlines()
    changed_or_gone = [line for line in listed if line not in found]
    assert changed_or_gone == [], "if no script can break, run: python -m tests.interface"
    assert found == listed, "list what is new: python -m tests.interface"
