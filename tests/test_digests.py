import numpy as np

from opsd.digests import fingerprint


def test_a_fingerprint_is_the_sha256_of_json():
    # printf '[1, {}]' | sha256sum
    assert fingerprint(1, {}) == "7674a781fc38e94c22b24311"


def test_every_element_of_an_array_counts_but_not_its_place_in_memory():
    zeros = np.zeros((100, 100))
    changed = zeros.copy()
    changed[50, 51] = 1
    assert (
        len({fingerprint(zeros), fingerprint(changed), fingerprint(changed.T), fingerprint(zeros.ravel())})
        == 4
    )
    assert fingerprint(changed.T) == fingerprint(changed.T.copy())
