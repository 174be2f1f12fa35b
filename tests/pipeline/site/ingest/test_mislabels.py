from biorestore.iris.matchers.iris_code import encode_frame
from pipeline.site.ingest.mislabels import PEERS_PER_EYE, true_owners
from tests.stand_ins import eye_frame


def test_one_eye_sent_equally_often_under_two_names_is_trusted_under_neither():
    ann, bo, each = ("ann", "L"), ("bo", "L"), PEERS_PER_EYE + 2
    code = encode_frame(eye_frame("one eye")[0])
    owners = true_owners([(ann, code)] * each + [(bo, code)] * each, known=[])
    assert owners == [bo] * each + [ann] * each
