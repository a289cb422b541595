from dataclasses import field, replace

from ocl4dnn.record import Record


class Point(Record):
    x: int
    y: int = 0
    note: str = field(default="", compare=False, repr=False)


class Pixel(Point):
    pass


class Voxel(Point):
    z: int = 0


def test_records_are_equal_by_their_class_and_compared_fields():
    assert Point(1, 2, "a") == Point(1, 2, "b")
    assert len({Point(1, 2, "a"), Point(1, 2, "b"), Point(2, 1), Pixel(1, 2), Voxel(1, 2), Voxel(1, 2, z=3)}) == 5
    assert Point(1, 2) not in [Pixel(1, 2), (1, 2), None]


def test_a_record_is_shown_and_replaced_as_a_dataclass():
    assert repr(replace(Voxel(1, note="hidden"), z=3)) == "Voxel(x=1, y=0, z=3)"
