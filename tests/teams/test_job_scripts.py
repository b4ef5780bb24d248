"""Scripts that `job run` cannot start."""

from tests.support.jobs import take


def test_the_true_cause_is_named_before_a_job_is_taken(crew, queue, alpha, tmp_path):
    worker, script, id = crew.member(), tmp_path / "script", alpha.send(queue)
    for content, mode, cause, fix in [
        (b"#!/bin/sh\r\ncat\r\n", 0o755, "CRLF", "LF line ends"),
        (b"#!/usr/bin/env sh\r\ncat\r\n", 0o755, "CRLF", "LF line ends"),
        (b"#!/bin/sh\ncat\n", 0o644, "not executable", f"chmod +x {script}"),
        (b"#! /no/such/shell -e\n", 0o755, "'/no/such/shell'", "first line"),
    ]:
        script.write_bytes(content)
        script.chmod(mode)
        error = worker.error("job", "run", queue, "--idle", "0", "--", script, status=2)
        assert cause in error["message"]
        assert fix in error["hint"]
    job = take(worker)
    assert (job["id"], job["attempt"]) == (id, 1)
