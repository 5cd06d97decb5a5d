from emsrisk_core.storage.crypto import Keyring


def test_batch_encryption_round_trips_with_distinct_nonces():
    keyring, plaintexts = Keyring(bytes(32)), [b"record"] * 100 + [b""]
    ciphertexts = keyring.encrypt_batch(plaintexts)
    assert [keyring.decrypt_bytes(ciphertext) for ciphertext in ciphertexts] == plaintexts
    assert len({ciphertext[:12] for ciphertext in ciphertexts}) == len(plaintexts)
    assert keyring.encrypt_batch([]) == []
