import pytest


@pytest.fixture(scope="session")
def cv2():
    module = pytest.importorskip("cv2", reason="needs OpenCV 4 to compare with")
    if not hasattr(module.dnn, "readNetFromCaffe"):
        pytest.skip("needs OpenCV 4 to compare with, and this one has no Caffe importer")
    return module
