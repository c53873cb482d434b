from stand_in import failure, reply


def test_a_server_is_checked_from_a_worker_and_an_unwritable_folder_is_named(
    ray_session, cli, server, tmp_path
):
    refusal = failure(400, "Unsupported parameter: 'top_p'.", param="top_p")
    server.answer = lambda body: refusal if "top_p" in body else reply("Blue")
    check = ["check", "--model", "m", "--base-url", server.url, "--out"]
    result = cli(*check, tmp_path / "out")
    assert result.status == 0 and not list(tmp_path.iterdir()), result
    assert all(words in result.out for words in ("top_p", "tokens a second", "4 of 4 checks passed"))
    (tmp_path / "file").touch()
    result = cli(*check, tmp_path / "file/out")
    assert result.status == 1 and f"Cannot write in {tmp_path}/file/out" in result.err
    assert "3 of 4 checks passed" in result.out
