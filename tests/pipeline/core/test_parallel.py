from pipeline.core.parallel import map_batches, thread_map


def test_batches_of_any_size_give_their_results_in_order():
    batches = [range(0, -100, -1), [], [-100], range(-101, -200, -1)]
    assert list(map_batches(abs, iter(batches))) == list(range(200))


def test_threads_give_their_results_in_order():
    for count in (0, 1, 50):
        assert list(thread_map(abs, range(0, -count, -1))) == list(range(count))
