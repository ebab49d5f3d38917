import numpy as np
import pytest

from secondsight import InputError
from secondsight.core.storage import read_archive, write_csv


@pytest.mark.parametrize("save_archive", [np.savez, np.savez_compressed])
def test_read_archive_rejects_or_ignores_every_flipped_bit(tmp_path, save_archive):
    path = tmp_path / "log.npz"
    expected = {"points": np.float32([[0, 1]]), "lengths": np.array([1])}
    save_archive(path, **expected)
    original = path.read_bytes()
    # Every bit of the zip directory, which has no CRC, and one bit of each other byte.
    directory_start = original.index(b"PK\x01\x02")
    for byte_index in range(len(original)):
        for bit_index in range(8) if byte_index >= directory_start else [byte_index % 8]:
            corrupted = bytearray(original)
            corrupted[byte_index] ^= 1 << bit_index
            path.write_bytes(corrupted)
            try:
                actual = read_archive(path)
            except InputError:
                continue
            np.testing.assert_equal(actual, expected, f"byte {byte_index}, bit {bit_index}")


def test_read_archive_rejects_a_corrupt_shape(tmp_path):
    path = tmp_path / "log.npz"
    np.savez(path, points=np.zeros((9000, 2)))
    path.write_bytes(path.read_bytes().replace(b"(9000, 2)", b"(1000, 2)"))
    with pytest.raises(InputError, match="CRC"):
        read_archive(path)


def test_write_csv_quotes_commas_and_escapes_formulas(tmp_path):
    path = tmp_path / "table.csv"
    write_csv(path, ["method", "value"], [("a, b", np.float64(-0.5)), ("=1+1", None)])
    assert path.read_bytes() == b'method,value\n"a, b",-0.5\n\'=1+1,\n'
