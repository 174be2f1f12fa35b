from pipeline.iris.matcher import find_code
from pipeline.site.mislabels import PEERS_PER_EYE, true_owners
from tests.stand_ins import shot


def test_one_eye_sent_equally_often_under_two_names_is_trusted_under_neither():
    ann, bo, each = ("ann", "L"), ("bo", "L"), PEERS_PER_EYE + 2
    code = find_code(shot("one eye")[0])
    owners = true_owners([(ann, code)] * each + [(bo, code)] * each, known=[])
    assert owners == [bo] * each + [ann] * each
