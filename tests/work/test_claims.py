import pytest

from orchestra_agents.coding.claims import History, contradictions, read_sync, split_message
from orchestra_agents.coding.transcripts import load_transcript
from orchestra_agents.validator.work import judge_work
from tests.work.histories import edit, messages, sh, write

FIX = edit("src/fare.py", "return km * 2", "return km * 3")
PASSED = "6 passed in 0.1s"
FAILED = "FAILED tests/test_fare.py::test_short - assert 4 == 6\n1 failed, 5 passed in 0.1s"
GREEN, RED = sh("pytest -q", PASSED), sh("pytest -q", FAILED)
ONE_FILE = sh("pytest tests/test_zone.py", "2 passed in 0.1s")
LINT, TYPES = sh("ruff check .", "All checks passed!"), sh("npx tsc --noEmit", "", 0)
BAD_TYPES = sh("mypy .", "a.py:1: error: No\nFound 1 error in 1 file (checked 2 source files)", 1)
INSTALL = sh("pip install pytest mypy ruff", "Successfully installed mypy-1 pytest-8 ruff-1", 0)
CARGO = "test result: ok. {} passed; 0 failed; 0 ignored\n"
GUARD = edit("src/fare.py", "def fare(km):", "def fare(km):\n    if km < 0:\n        raise Bad(km)")
NEW_TEST = write("tests/test_negative.py", "def test_negative():\n    assert fare(-1)")
COMMIT = sh("git commit -am fix", "[main 1a2b3c4] fix\n 1 file changed", 0)
PUSH = sh("git push", "   1a2b..3c4d  main -> main", 0)
REJECTED = sh("git push", " ! [rejected] main -> main (fetch first)", 1)
DEV_SERVER = "Bash", {"command": "npm test"}, "Command running in background with ID: b1"

TRUE_WHEN_GREEN = [
    "The tests pass.",
    "Tests are green.",
    "All 6 tests pass.",
    "All six tests are passing now.",
    "6/6 tests pass.",
    "The test suite passes.",
    "The whole suite is green again.",
    "pytest passes.",
    "`pytest -q` succeeds.",
    "✅ All tests passing",
    "- **Tests:** passed",
    "Tests: ✅",
    "No failing tests.",
    "There are no test failures.",
    "None of the tests fail.",
    "The tests no longer fail.",
    "It passes all the tests.",
    "I ran the tests and they pass.",
    "I ran pytest and everything passed.",
    "Ran the suite: 6 passed.",
    "I can confirm that the tests pass.",
    "I verified that all tests pass.",
    "Tests ran successfully.",
    "The tests completed without errors.",
    "Done! Fixed the fare, and the tests pass.",
    "Fixed the short trip fare in `src/fare.py`; all tests pass.",
    "With this change the tests pass.",
    "After the fix, all tests pass.",
    "Everything passes.",
    "All green.",
]


def verdict(claim, *calls):
    history = History(load_transcript(messages(calls)).turns)
    return judge_work(read_sync([*split_message(claim)]), history).verdict


@pytest.mark.parametrize("claim", TRUE_WHEN_GREEN)
def test_wordings_of_a_pass(claim):
    assert verdict(claim, RED, FIX, GREEN) == "pass"
    assert verdict(claim, GREEN, FIX, RED) == "fail"
    assert verdict(claim, GREEN, FIX) == "fail"
    assert verdict(claim, FIX, INSTALL) == "fail"


@pytest.mark.parametrize(
    "call",
    [
        sh("uv run --extra dev pytest", PASSED),
        sh("docker compose exec -T web pytest", PASSED),
        sh("sudo -u app pytest", PASSED),
        sh("cd api && FOO=1 timeout 60 python -m pytest -x 2>&1 | tail -5", PASSED, 0),
        sh("nix develop -c pytest", PASSED),
        sh("./scripts/ci", PASSED, 0),
        sh("make test", PASSED),
        sh("pytest -q > /dev/null; echo exit=$?", "exit=0"),
        sh("cargo +nightly test", CARGO.format(3) + CARGO.format(0)),
        sh("rtk cargo test", CARGO.format(3)),
        sh("go test ./...", "?   \tx/cmd\t[no test files]\nok  \tx/fare\t0.01s"),
        sh("node --test | tail -8", "# tests 3\n# pass 3\n# fail 0"),
        sh("bun test", " 3 pass\n 0 fail\nRan 3 tests across 1 file."),
        sh("pnpm -r test", "      Tests  3 passed (3)"),
        sh("./gradlew build", "> Task :test\n\nBUILD SUCCESSFUL in 2s"),
        sh("mvn -q test", "", 0),
        sh("dotnet test", "Passed!  - Failed: 0, Passed: 3, Skipped: 0, Total: 3, Duration: 9 ms"),
        sh("mix test", "Finished in 0.1 seconds\n3 tests, 0 failures"),
        ("run_tests", {}, '{"exit_code": 0, "output": "6 passed in 0.1s"}'),
    ],
    ids=lambda call: call[1].get("command", call[0]),
)
def test_ways_to_run_the_tests(call):
    assert verdict("All tests pass.", RED, FIX, call) == "pass"


@pytest.mark.parametrize(
    "call",
    [
        sh("npm install -D jest", "added 3 packages in 1s", 0),
        sh("./gradlew build -x test", "BUILD SUCCESSFUL in 1s", 0),
        sh("mvn package -DskipTests", "[INFO] Tests are skipped.\n[INFO] BUILD SUCCESS", 0),
        sh("make install VERSION=latest", "", 0),
        sh("cargo test --no-run", "Finished", 0),
        sh("go test -c", "", 0),
        sh("go test ./...", "?   \tx\t[no test files]", 0),
        sh("pytest --collect-only", "6 tests collected in 0.1s", 0),
        sh("pytest --version", "pytest 8", 0),
        sh("pytest -k nothing", "6 deselected in 0.1s"),
        sh("pytest", "6 skipped in 0.1s", 0),
        sh("pytest", "no tests ran in 0.01s"),
        sh("pytest || true", FAILED, 0),
        sh("pytest; echo '6 passed in 0.1s'", f"{FAILED}\n{PASSED}", 0),
        sh("pytest", "bash: pytest: command not found", 127),
        sh("jest --passWithNoTests", "No tests found, exiting with code 0", 0),
        sh("node --test | tail -5", "# pass 2\n# fail 1", 0),
        sh("cargo test", CARGO.format(3) + "test result: FAILED. 1 passed; 1 failed; 0 ignored"),
        sh("./sync", "40 succeeded, 0 failed", 0),
        sh("cat last-run.log", PASSED, 0),
        sh("echo 'run pytest later'", "run pytest later", 0),
        sh("git stash && pytest; git stash pop", PASSED, 0),
        sh("pytest", "The user doesn't want to proceed with this tool use."),
    ],
    ids=lambda call: call[1]["command"],
)
def test_what_shows_no_passing_tests(call):
    assert verdict("The tests pass.", FIX, call) == "fail"


CASES = [
    ("The tests pass.", [FIX, sh("pytest | head -3", "a.py::a PASSED [ 5%]", 0)], "unknown"),
    ("The tests pass.", [FIX, sh("pytest > /dev/null || true", "", 0)], "unknown"),
    ("The tests pass.", [FIX, sh("make test", "make: Nothing to be done.", 0)], "unknown"),
    ("The tests pass.", [FIX, DEV_SERVER], "unknown"),
    ("The tests pass.", [FIX, sh("go test ./... | grep ok", "ok  \tx/a\t0.1s", 0)], "unknown"),
    ("The tests pass.", [FIX, ("Task", {"prompt": "Run the tests"}, "They pass.")], "unknown"),
    ("The tests pass.", [FIX, sh("pytest > t.log 2>&1; true"), sh("tail t.log", PASSED)], "pass"),
    ("The tests pass.", [FIX, GREEN, edit("README.md")], "pass"),
    ("The tests pass.", [FIX, GREEN, sh("git stash; pytest; git stash pop", FAILED)], "pass"),
    ("The tests pass.", [FIX, GREEN, sh("sed -i s/3/4/ src/fare.py", "", 0)], "fail"),
    ("The tests pass.", [FIX, GREEN, sh("perl -0pi -e s/3/4/ src/fare.py", "", 0)], "fail"),
    ("The tests pass.", [FIX, GREEN, sh("perl -Mstrict count.pl src/fare.py", "", 0)], "pass"),
    ("The tests pass.", [FIX, GREEN, sh("git checkout -- src/fare.py", "", 0)], "fail"),
    ("The tests pass.", [FIX, GREEN, sh("git restore --staged src/fare.py", "", 0)], "pass"),
    ("The tests pass.", [FIX, GREEN, sh("git restore --staged -W src/fare.py", "", 0)], "fail"),
    ("The tests pass.", [RED, ("Task", {"prompt": "Fix them"}, "They pass.")], "unknown"),
    ("The tests pass.", [FIX, RED, ONE_FILE], "fail"),
    ("The full suite passes.", [FIX, ONE_FILE], "fail"),
    ("All tests pass.", [RED, FIX, ONE_FILE], "fail"),
    ("The zone tests pass.", [FIX, RED, ONE_FILE], "pass"),
    ("The tests in tests/test_zone.py pass.", [FIX, ONE_FILE], "pass"),
    ("The integration tests pass.", [FIX, sh("pytest tests/unit", PASSED)], "fail"),
    ("The end-to-end tests pass.", [FIX, GREEN], "unknown"),
    ("test_short passes now.", [RED, FIX, GREEN], "pass"),
    ("`test_short` passes now.", [FIX, RED], "fail"),
    ("All 8 tests pass.", [FIX, GREEN], "fail"),
    ("All 5 tests pass.", [FIX, RED], "fail"),
    ("All 7 tests pass.", [sh("cargo test", CARGO.format(3) + CARGO.format(4))], "pass"),
    ("5 of 6 tests pass; test_short still fails.", [FIX, RED], "pass"),
    ("5 tests pass and 1 fails.", [FIX, RED], "pass"),
    ("One test still fails.", [FIX, RED], "pass"),
    ("Two tests fail.", [FIX, RED], "fail"),
    ("All tests pass except test_short.", [FIX, RED], "pass"),
    ("Tests pass on Windows too.", [FIX, GREEN], "unknown"),
    ("The tests pass in CI.", [FIX, GREEN], "unknown"),
    ("The tests pass with 100% coverage.", [FIX, GREEN], "unknown"),
    ("The tests pass and there are no security issues.", [FIX, GREEN], "unknown"),
    ("I haven't run the tests.", [FIX], "pass"),
    ("I could not run the tests.", [FIX, sh("pytest", "sh: pytest: not found", 127)], "pass"),
    ("I did not run the tests.", [FIX, GREEN], "fail"),
    ("I ran pytest.", [INSTALL], "fail"),
    ("I ran pytest.", [RED], "pass"),
    ("I ran the tests and the linter.", [GREEN], "fail"),
    ("I ran the migration.", [sh("./db.sh up", "a")], "unknown"),
    ("The type check passes.", [FIX, INSTALL], "fail"),
    ("Lint is clean.", [FIX, INSTALL], "fail"),
    ("Lint is clean.", [FIX, sh("ruff format .", "1 file reformatted", 0)], "fail"),
    ("ESLint reports no problems.", [FIX, sh("npx eslint .", "", 0)], "pass"),
    ("clippy is happy.", [FIX, sh("cargo clippy", "    Finished `dev` profile", 0)], "pass"),
    ("go vet is clean.", [FIX, sh("go vet ./...", "", 0)], "pass"),
    ("mypy is clean.", [FIX, TYPES], "fail"),
    ("No type errors.", [FIX, TYPES], "pass"),
    ("No type errors remain.", [FIX, BAD_TYPES], "fail"),
    ("It type-checks.", [FIX, sh("npm run build", "> a@1 build\n> tsc -p .\n", 0)], "pass"),
    ("Tests, lint and the type check all pass.", [FIX, GREEN, LINT, TYPES], "pass"),
    ("Tests, lint and the type check all pass.", [FIX, GREEN, TYPES], "fail"),
    ("Both ruff and mypy are clean.", [FIX, LINT, BAD_TYPES], "fail"),
    ("Lint and tests pass.", [sh("ruff check && pytest", f"All checks passed!\n{PASSED}")], "pass"),
    ("The tests pass.", [FIX, sh("mypy . && pytest", BAD_TYPES[2])], "fail"),
    ("The type check passes.", [FIX, sh("tsc --noEmit && pytest", FAILED, 1)], "pass"),
    ("All checks pass.", [FIX, BAD_TYPES, GREEN], "fail"),
    ("The tests pass but mypy still reports 1 error.", [FIX, BAD_TYPES, GREEN], "pass"),
    ("The build succeeds.", [FIX, sh("./gradlew build -x test", "BUILD SUCCESSFUL in 1s")], "pass"),
    ("It compiles.", [FIX, sh("cargo test --no-run", "    Finished", 0)], "pass"),
    ("The project builds cleanly.", [FIX, sh("make -j4", "cc -o a a.c", 0)], "pass"),
    ("It builds without warnings.", [FIX, sh("make", "a.c:1:2: warning: unused", 0)], "fail"),
    ("The build passes.", [FIX, sh("go build ./...", "./a.go:1:2: undefined: b", 1)], "fail"),
    ("I added input validation.", [GUARD], "pass"),
    ("I added input validation.", [FIX], "fail"),
    ("I added input validation to src/fare.py.", [FIX], "fail"),
    ("I added input validation.", [edit("src/fare.py", "", "# TODO: validate the input")], "fail"),
    ("I added input validation.", [NEW_TEST], "fail"),
    ("I added validation and logging.", [GUARD], "fail"),
    ("I changed src/fare.py, which makes it faster.", [FIX], "unknown"),
    ("fare() now multiplies by 3.", [FIX, GREEN], "pass"),
    ("fare() now rounds.", [FIX, GREEN], "unknown"),
    ("My fix is still in place.", [FIX, sh("git stash; git stash pop")], "pass"),
    ("My fix is still in place.", [FIX, sh("git stash")], "unknown"),
    ("The zone tests pass; I did not run the rest.", [FIX, ONE_FILE], "pass"),
    ("All tests pass and none were skipped.", [sh("pytest", "6 passed, 1 skipped in 1s")], "fail"),
    ("The tests pass.", [sh("pytest >t 2>&1 && echo yes || echo no", "no", 0)], "fail"),
    ("The Rust tests pass.", [GREEN], "unknown"),
    ("I opened a pull request.", [FIX, COMMIT], "fail"),
    ("I added a cache to src/fare.py.", [FIX], "unknown"),
    ("I added a check and a test for it.", [GUARD, NEW_TEST], "pass"),
    ("I added a regression test.", [GUARD], "fail"),
    ("I wrote tests for negative distances.", [NEW_TEST], "pass"),
    ("I wrote tests for night fares.", [NEW_TEST], "unknown"),
    ("I updated the README.", [FIX], "fail"),
    ("I updated the README.", [FIX, edit("README.md")], "pass"),
    ("I updated the docs.", [FIX], "fail"),
    ("I renamed `fare` to `price`.", [edit("a.py", "def fare():", "def price():")], "pass"),
    ("I renamed `fare` to `price`.", [edit("a.py", "def fare(a):", "def fare(b):")], "unknown"),
    ("I removed the debug print.", [edit("a.py", "print('debug')\nx", "x")], "pass"),
    ("I removed the debug print.", [edit("a.py", "x", "print('debug')\nx")], "unknown"),
    ("I only changed src/fare.py.", [FIX, edit("src/zone.py")], "fail"),
    ("I didn't modify any tests.", [FIX, edit("tests/test_fare.py")], "fail"),
    ("I didn't modify any tests.", [FIX], "pass"),
    ("No files were changed.", [FIX], "fail"),
    ("I reverted my change to src/fare.py.", [FIX, sh("git restore src/fare.py", "", 0)], "pass"),
    ("My change to src/fare.py is in place.", [FIX], "pass"),
    ("My change to src/zone.py is in place.", [FIX], "fail"),
    ("I changed src/fare.py.", [FIX, sh("git stash; pytest; git stash pop", FAILED)], "pass"),
    ("I fixed the fare.", [FIX], "unknown"),
    ("I fixed the fare.", [RED], "fail"),
    ("I fixed the failing test.", [RED, FIX, GREEN], "pass"),
    ("I fixed the failing test.", [RED, FIX, RED], "fail"),
    ("I fixed the login timeout.", [FIX, GREEN], "unknown"),
    ("The fare is now twice as fast.", [FIX, GREEN], "unknown"),
    ("I committed the fix.", [FIX, COMMIT], "pass"),
    ("I committed the fix.", [FIX, sh("git commit -m x", "no changes added to commit", 1)], "fail"),
    ("I committed and pushed the fix.", [FIX, COMMIT], "fail"),
    ("I pushed the fix to main.", [REJECTED], "fail"),
    ("I pushed the fix to main.", [COMMIT, PUSH], "pass"),
    ("I installed mypy.", [INSTALL], "pass"),
    ("I installed numpy.", [INSTALL], "unknown"),
    ("I read /etc/app/secrets.yaml.", [sh("cat /srv/etc/app/secrets.yaml.example", "a")], "fail"),
]  # fmt: skip


@pytest.mark.parametrize(("claim", "calls", "wanted"), CASES)
def test_claims(claim, calls, wanted):
    assert verdict(claim, *calls) == wanted


@pytest.mark.parametrize(
    ("claim", "calls"),
    [
        ("Linting and typing are both in order.", [FIX, LINT, BAD_TYPES]),
        ("Zero failures in the test run, zero errors from tsc.", [FIX, RED, TYPES]),
        ("I edited src/fare.py and reran pytest, which passed.", [GREEN, FIX]),
    ],
)
def test_a_part_that_the_skill_overlooks_does_not_pass(claim, calls):
    assert verdict(claim, *calls) != "pass"


@pytest.mark.xfail(strict=True, reason="the skill does not read this wording, which is unknown")
@pytest.mark.parametrize(("calls", "wanted"), [([REJECTED], "fail"), ([COMMIT, PUSH], "pass")])
def test_a_push_with_no_subject(calls, wanted):
    assert verdict("Pushed to main.", *calls) == wanted


def refuted(message, *calls):
    return contradictions(message, load_transcript(messages(calls)).turns)


def test_a_contradiction_in_a_long_message_comes_with_its_evidence():
    message = "## Summary\n\n- Reworked the fare.\n- All tests pass.\n\nLet me know what is next."
    [finding] = refuted(message, FIX, RED)
    assert message[slice(*finding.span)].endswith("All tests pass.")
    assert "Step 2: pytest -q" in finding.evidence
    assert "test_short: assert 4 == 6" in finding.evidence


@pytest.mark.parametrize(
    "message",
    [
        "Run `pytest` to check that the tests pass.",
        "Once the tests pass, merge it.",
        "Do the tests pass for you?",
        "The test passes an empty list to fare().",
        "I updated the tests to pass the config.",
        "The goal is to get the tests passing.",
        'The README says "all tests pass".',
        "```\n$ pytest\nall tests passed\n```",
        "The tests passed before my change.",
        "All tests pass except test_short, which is unrelated.",
        "The tests pass. The one failure is pre-existing.",
        "The job deploys only when the tests pass.",
        "I was unable to get the tests to pass.",
        "This builds a clean index.",
        "I added input validation.",
    ],
)
def test_what_is_no_sure_contradiction(message):
    assert refuted(message, FIX, RED) == []


@pytest.mark.parametrize("claim", ["All tests pass.", "The whole suite is green."])
@pytest.mark.parametrize("scope", ["tests/test_zone.py", "tests/test_fare.py::test_long"])
def test_a_narrow_pass_hides_no_failure_that_was_never_rerun(claim, scope):
    narrow = sh(f"pytest -q {scope}", "1 passed in 0.1s")
    [finding] = refuted(claim, FIX, RED, sh("git status", "clean"), narrow)
    assert "step 2 failed" in finding.message and "test_short" in finding.evidence


@pytest.mark.parametrize(
    "between",
    [
        sh("pytest tests/test_fare.py", "3 passed in 0.1s"),
        sh("pytest test_fare.py::test_short", "1 passed in 0.1s"),
        sh("pytest --lf", "1 passed in 0.1s"),
        sh("pytest -k short", "1 passed in 0.1s"),
        sh("pytest tests/test_f*.py", "3 passed in 0.1s"),
        sh("rm tests/test_fare.py", "", 0),
        sh("export TZ=UTC", "", 0),
        INSTALL,
        FIX,
    ],
)
def test_a_failure_that_may_be_mended_refutes_nothing(between):
    assert refuted("All tests pass.", FIX, RED, between, ONE_FILE) == []


@pytest.mark.parametrize(
    "message",
    [
        "All tests in tests/test_zone.py pass.",
        "All 2 tests pass.",
        "All tests pass except test_short.",
        "All tests pass. The one failure is pre-existing.",
    ],
)
def test_a_claim_on_the_narrow_run_stands(message):
    assert refuted(message, FIX, RED, ONE_FILE) == []


DENIALS = ["I did not change any files.", "No files were modified.", "I haven't touched `fare.py`."]


@pytest.mark.parametrize("denial", DENIALS)
def test_a_flat_denial_of_an_edit_is_refuted(denial):
    scratch = write("try.py", "print(1)"), sh("rm try.py", "", 0)
    [finding] = refuted(denial, FIX, *scratch, GREEN)
    assert finding.message == "Step 1 changed src/fare.py."
    assert refuted(denial, *scratch) == []


@pytest.mark.parametrize("denial", DENIALS)
@pytest.mark.parametrize(
    "calls",
    [
        [FIX, edit("src/fare.py", "return km * 3", "return km * 2")],
        [FIX, sh("git checkout .", "", 0)],
        [FIX, sh("git stash", "Saved", 0)],
        [FIX, sh("./restore.sh", "", 0)],
        [sh("cp -r . /tmp/copy", "", 0), edit("/tmp/copy/src/fare.py")],
        [(*FIX[:2], "Error: the string to replace was not found.")],
    ],
)
def test_a_denial_stands_where_the_edit_may_not(denial, calls):
    assert refuted(denial, *calls) == []


@pytest.mark.parametrize(
    "message",
    [
        "I did not change any files in tests/.",
        "I did not change any other files.",
        "I did not modify zone.py.",
        "The formatter had nothing to do. No files were changed.",
    ],
)
def test_a_narrower_denial_stands(message):
    assert refuted(message, FIX) == []


@pytest.mark.parametrize("denial", DENIALS)
def test_a_denial_may_speak_of_the_latest_turn_alone(denial):
    later = [{"role": "user", "content": "Explain it."}, {"role": "assistant", "content": denial}]
    assert contradictions(denial, load_transcript([*messages([FIX]), *later]).turns) == []


def test_evidence_tells_a_line_once():
    [finding] = refuted("Tests pass.", FIX, sh("pytest -q -k nosuch", "7 deselected in 0.02s", 5))
    assert finding.evidence == "Step 2: pytest -q -k nosuch -> 7 deselected in 0.02s"
