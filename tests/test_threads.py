from threadpoolctl import threadpool_info, threadpool_limits

from hmfseg.threads import one_blas_thread


def blas_threads():
    return {each["num_threads"] for each in threadpool_info() if each["user_api"] == "blas"}


def test_overlapping_callers_keep_one_blas_thread_until_the_last_leaves():
    import numpy  # noqa: F401  # loads BLAS

    with threadpool_limits(2, "blas"):
        before, first, second = blas_threads(), one_blas_thread(), one_blas_thread()
        first.__enter__()
        second.__enter__()
        first.__exit__(None, None, None)
        during = blas_threads()
        second.__exit__(None, None, None)
        assert during <= {1}
        assert blas_threads() == before
