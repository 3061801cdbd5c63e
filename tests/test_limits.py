import subprocess
import sys
from contextlib import closing

import pytest
from oversized import CASES
from stand_ins.flooding import FLOODS, endless_server

from coach.cli import build_parsers, main
from coach.config.cluster import SGLangConfig
from coach.sglang import client


@pytest.mark.parametrize("name", CASES)
def test_a_file_past_a_limit_is_refused_by_that_limit(name, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    CASES[name].write(tmp_path)
    _, module, *arguments = CASES[name].command.split()
    assert main([module.removeprefix("coach."), *arguments]) == 2
    assert CASES[name].says in (said := capsys.readouterr().err) and len(said) < 10_000


@pytest.mark.parametrize("name", FLOODS)
def test_a_reply_or_request_past_a_limit_is_refused_by_that_limit(name):
    flood, says = FLOODS[name]
    assert says in flood()


def test_an_endless_reply_from_sglang_is_refused():
    with (
        endless_server() as url,
        closing(client.Client(url, client.Keys(), SGLangConfig())) as own,
        pytest.raises(client.Refused, match="limit of 256 MB"),
    ):
        own.generate({})


MISTAKES = (
    *("train phone x=1", "train phone prm.name=absent.py:A", "train phone tasks.train=shop.bye"),
    *("train phone device.args.popups=2", "train phone model.name=./absent", "train phone format.name=x"),
    *("train phone algorithm.name=absent.py:f", "train phone x=1 --dry-run", "evaluate phone x=1", "evaluate absent"),
    *("play phone Buy x=1", "check phone x=1", "study ablations x=1", "transfer absent", "export absent out"),
    "adapt absent --app music",
)


def test_help_and_recipe_errors_need_no_torch(tmp_path):
    script = f"""
import sys
from contextlib import suppress
from coach.cli import main
for name in {list(build_parsers()[1])}:
    with suppress(SystemExit):
        main([name, "--help"])
print({{main(mistake.split()) for mistake in {MISTAKES}}}, "torch" in sys.modules)
"""
    ran = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, cwd=tmp_path)
    assert ran.stdout.endswith("{2} False\n"), ran.stderr
