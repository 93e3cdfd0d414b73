"""The startup output of `serve`."""

import pytest


@pytest.mark.parametrize(("host", "expects_warning"), [("0.0.0.0", True), ("[::1]", False)])
def test_serve_warns_about_non_loopback_host(ivy, configure, monkeypatch, host, expects_warning):
    def report_ready_without_listening(options, on_ready):
        on_ready(options.port)

    configure()
    monkeypatch.setattr("ivy_router.cli.worker.run_worker", report_ready_without_listening)
    result = ivy("serve", "--host", host)
    assert f"http://{host}:8484/v1" in result.stdout
    assert ("not loopback" in result.stderr) == expects_warning
