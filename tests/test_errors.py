"""An error carries its advice, for a program and for a command."""

import pickle

from ocl4dnn.errors import BadValue, Error, Hint, for_command, reworded

HINT = Hint(program="pass size=", command="give --size")


def test_each_reader_gets_its_own_advice():
    error = Error("too large", hint=HINT)
    assert (str(error), for_command(error)) == ("too large; pass size=", "too large; give --size")
    assert for_command(Error("too large", hint=Hint("pass size="))) == for_command(Error("too large")) == "too large"


def test_class_and_hint_survive_more_words_and_pickling():
    error = pickle.loads(pickle.dumps(reworded(BadValue("too large", hint=HINT), "net: ", " by 2")))
    assert isinstance(error, ValueError)
    assert (str(error), for_command(error)) == ("net: too large by 2; pass size=", "net: too large by 2; give --size")
