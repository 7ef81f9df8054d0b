"""What `orchestra` exports keeps working in every later release, so names are added on purpose."""

import subprocess
import sys

import orchestra

PUBLIC = """
    Agent Answer Choices Compactor Completion Context ContextWindowError Escalate HostedModel
    InputError JsonSchema LimitError Limits LocalModel ModelAgent ModelError ModelLoadError
    Orchestra OrchestraError Outcome OutputError OverloadedError Prices Question ReadRequest
    Reasoner Regex Request Result Router Step Summarizer SummarizerInput Takeover
    CompactorInput CompactorOutput Extractor ExtractorInput ExtractorOutput PassageLookupInput
    PassageLookupOutput ReasonerInput ReasonerOutput RouterInput RouterOutput ToolLookupInput
    ToolLookupOutput SummarizerOutput Triage TriageInput TriageOutput ValidatorOutput
    ToolLookup UnsupportedError Validation Validator ValidatorInput agent grounded Skill teach
    Evaluation evaluate Approval DeniedError
"""


def test_the_exports_are_the_promised_ones():
    assert sorted(orchestra.__all__) == sorted(PUBLIC.split())


def test_every_export_imports_quietly_and_without_torch():
    program = "import sys; from orchestra import *; assert 'torch' not in sys.modules"
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert (done.returncode, done.stdout, done.stderr) == (0, "", "")


def test_dir_lists_the_exports():
    assert dir(orchestra) == sorted(orchestra.__all__)
