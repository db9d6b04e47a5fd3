import pytest


@pytest.fixture
def saved(tmp_path):
    """Save text or bytes, and give the path."""

    def save(content):
        path = tmp_path / "birds.txt"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return save
