import re
import subprocess
import sys

import httpx

from tools.cluster import ROOT


def test_demo_with_its_console(minilm):
    command = [sys.executable, "-m", "demo", "--console"]
    with subprocess.Popen(command, cwd=ROOT, stdout=subprocess.PIPE, text=True) as demo:
        try:
            shown = ""
            for line in demo.stdout:
                shown += line
                if "Ctrl-C" in line:
                    break
            url, token = re.search(r"books: (\S+)/#token=(\S+)", shown).groups()
            answer = httpx.post(
                f"{url}/api/v1/retrievers/help/invoke",
                json={"args": {"q": "when do I get my money back?"}},
                headers={"Authorization": f"Bearer {token}"},
                trust_env=False,
                timeout=60,
            )
        finally:
            demo.terminate()
    assert demo.returncode == 0
    assert answer.json()["rows"][0]["columns"]["title"] == "Returns"
    firsts = re.findall(r"1\. (\S.*?)  +1\. (\S.*?)  ", shown)
    assert [after for _, after in firsts] == ["Refunds", "Returns"]
    assert all(before != after for before, after in firsts)
    assert "Refunds" not in re.search(r"partial_reranked: .*", shown)[0]
