"""What each page of the manual needs, so that a test can run its `bash` blocks quickly."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class Recipes:
    """How to run one page's `bash` blocks, in order and in a folder of their own.

    The folder has `encoder` and `photos`, and the script has the README's variables and servers.
    """

    smaller: dict[str, str] = field(default_factory=dict)
    """Replacements in the page's text. Each must occur."""
    given: tuple[str, ...] = ()
    """What else the page takes from the README's folder."""
    before: str = ""
    """Shell commands for what the page says that its reader has."""
    then: str = ""
    """Shell commands that fail unless the page did what it says."""


CLAIMED = ("registration.json", "copy", "state")
RESNET = "hf:timm/resnet18.a1_in1k"
SIGLIP = "hf:google/siglip-base-patch16-224"
FEW_VIEWS = "--views 2 --reference-count 1 --reference-epochs 1"
OWN_PORT = "$ENCODERGUARD_PORT"
UPSTREAM = "127.0.0.1:$UPSTREAM_PORT"
START_UPSTREAM = """
export ENCODERGUARD_UPSTREAM_KEY=$(encoderguard keys create gateway --state upstream)
command encoderguard serve --encoder encoder --state upstream --port $UPSTREAM_PORT &
until curl -sfo /dev/null http://127.0.0.1:$UPSTREAM_PORT/readyz; do kill -0 $!; sleep 0.2; done
"""

RECIPES = {
    "accounts": Recipes(then="grep -q '^account,date,model,used' january.csv"),
    "arbitration": Recipes(
        {
            "'sample[0:1200]'": f"'sample[0:60]' {FEW_VIEWS}",
            "--epochs 120": "--epochs 1",
            "--data 'sample[0:2000]'": "--data 'sample[0:100]'",
            "--members 'sample[0:2000]'": f"--members 'sample[0:60]' {FEW_VIEWS}",
            "sample[2000:4000]": "sample[100:160]",
            "# Search the rival's product": "unrelated_search probes #",
        },
        given=CLAIMED,
        before="""
unrelated_search() { python -c "
import os
names = sorted(os.listdir('$1'))
print('query,result,rank')
for n in range(30):
    for rank in range(10):
        print(names[n], names[(7 * n + 13 * rank + 1) % len(names)], rank, sep=',')
" > results.csv; }""",
        then="""grep -q '"stolen"' case/verdict.json
grep -q '"inconclusive"' search-case/verdict.json""",
    ),
    "arbitrator": Recipes(
        {
            "--port 8001": f"--port {OWN_PORT}",
            "/shared/arbitrator": "shared",
            "postgresql://USER:PASSWORD@HOST/NAME": "$DATABASE",
            "$UPLOAD": "$(new_upload)",
            "$CLAIM": "$(open_claim)",
        },
        given=("registration.json",),
        before="""
id_of() { python -c "import json, sys; print(json.load(sys.stdin)['id'])"; }
post() { curl -sS "$ARBITRATOR/v1/$1" -H "Authorization: Bearer $OWNER" "${@:2}" | id_of; }
new_upload() {
  python -c "import numpy as np; np.save('outputs', np.random.default_rng(0).normal(size=(40, 32)))"
  post 'outputs?kind=embeddings' --data-binary @outputs.npy
}
open_claim() {
  post claims -H 'Content-Type: application/json' -d '{"suspect": {"url": "http://'$SILENT_API'"},
    "registration": "'$(id_of < registration.json)'"}'
}""",
    ),
    "arbitrator-api": Recipes(
        given=("registration.json",),
        then="""python -c "import json
assert json.load(open('claim.json'))['result']['match']" """,
    ),
    "architecture": Recipes(
        {"--budget 2000": "--budget 40 --epochs 1", "--port 8003": f"--port {OWN_PORT}"},
        then="test -f l1-copy/encoder.json",
    ),
    "audit": Recipes(
        {
            "sample[:6000]": "sample[:200]",
            "sample[6000:14000]": "sample[200:400]",
            "'sample[14000:]'": "'sample[400:600]' --budgets 40 --effort 0.02",
        },
        then="""python -c "import json
defences = [each['defence'] for each in json.load(open('audit/audit.json'))['trials']]
assert defences == ['none', 'noise', 'emma', 'coverage']" """,
    ),
    "backups": Recipes(
        before="encoderguard keys create acme --state state/service",
        then="encoderguard keys list --state state/service | grep acme",
    ),
    "classifiers": Recipes(
        {
            "sample[:8000]": "sample[:300]",
            "'sample[8000:14000]'": "'sample[300:600]' --effort 0.02",
            "sample[14000:]": "sample[600:700]",
            "127.0.0.1:8000": f"127.0.0.1:{OWN_PORT}",
            "--attack dfms --budget 10000": "--attack dfms --budget 64 --epochs 1",
        },
        then="test -f copy/classifier.json",
    ),
    "console": Recipes(
        {"127.0.0.1:8002": f"127.0.0.1:{OWN_PORT}"},
        before="encoderguard keys create acme --state state/service",
        then="encoderguard keys list --state state/service | grep globex",
    ),
    "defences": Recipes({"--keep-neighbours": "--keep-neighbours --effort 0.02"}),
    "fingerprints": Recipes(
        {
            "hf:timm/resnet50.a1_in1k": "copy",
            "hf:facebook/dinov2-small": "$OTHER_BUNDLE",
            SIGLIP: "$TWO_TOWERS",
        },
        given=("copy",),
        before="printf 'a %s\\n' {red,green,blue,small,large}\\ {cat,dog,car,tree} > queries.txt",
    ),
    "gateway": Recipes({"127.0.0.1:7997": UPSTREAM}, before=START_UPSTREAM),
    "importing": Recipes(then="test -f encoder/encoder.json"),
    "library": Recipes(given=CLAIMED, then="grep -q '\"traced\"' case/verdict.json"),
    "performance": Recipes({RESNET: "encoder"}),
    "report": Recipes(
        given=(*CLAIMED, "arbitrator.pem"),
        then="encoderguard verify case --public-key arbitrator.pem --json | grep '\"confirmed\"'",
    ),
    "serving": Recipes(
        {
            RESNET: "encoder",
            "redis-server": "redis-server --bind 127.0.0.1 --port $UPSTREAM_PORT",
            "redis-cli": "redis-cli -p $UPSTREAM_PORT",
            "127.0.0.1:6379": UPSTREAM,
        }
    ),
    "stealing": Recipes(
        {
            RESNET: "encoder",
            "--input-size 64": "--input-size 28",
            "--queries sample": "--queries photos --epochs 1",
            "--budget 2000": "--budget 40",
            "--budget 6000": "--budget 40",
            "--budget 600": "--budget 20",
            "127.0.0.1:7997": "127.0.0.1:$SERVICE_PORT",
        },
        before="export ENCODERGUARD_KEY=$KEY",
        then="test -f laundered/encoder.json",
    ),
}
