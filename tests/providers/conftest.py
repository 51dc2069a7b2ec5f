from tests.guest.conftest import box, installation, new_box

__all__ = ["box", "installation", "new_box"]
