import pytest

from orchestra import ModelError, Orchestra, Validator
from orchestra.testing import Capabilities, ScriptedModel

pytestmark = pytest.mark.anyio

SOURCE = "The ferry to Malmo leaves at 9. It does not carry cars. Tickets are sold on board."


async def validate(claim, source=SOURCE, validator=None, **options):
    async with Orchestra(**{"model": None, "encoders": False, **options}) as orchestra:
        task = {"claim": claim, "source": source}
        return (await orchestra.run(validator or Validator(), task)).output


def reader(probability, **capabilities):
    return ScriptedModel(
        [],
        reader=lambda text, question: {"yes": probability, "no": 1 - probability},
        capabilities=Capabilities(reads=True, **capabilities),
    )


@pytest.mark.parametrize(
    ("claim", "verdict"),
    [
        ("You can buy a ticket on the ferry.", "pass"),
        ("The ferry carries cars.", "fail"),
        ("The crew is on strike over pay.", "fail"),
        ("Tickets are sold on board. The ferry carries cars.", "fail"),
    ],
)
async def test_the_nli_model_judges_meaning(claim, verdict):
    result = await validate(claim, encoders=True)
    assert (result.verdict, result.rung) == (verdict, "encoder")
    assert (result.score > 0.5) == (verdict == "pass")


async def test_the_evidence_is_found_in_a_long_source():
    filler = "".join(f"Bus {number} stops at the market. " for number in range(3000))
    source = f"{filler}The ferry does not carry cars. {filler}"
    [reason] = (await validate("The ferry carries cars.", source, encoders=True)).reasons
    assert reason.message.startswith("The source contradicts")
    assert source[slice(*reason.evidence_span)] == "The ferry does not carry cars."


async def test_an_invented_number_fails_before_any_model():
    claim, model = "The ferry leaves at 10.", reader(1.0)
    result = await validate(claim, model=model)
    assert (result.verdict, result.rung, model.reads) == ("fail", "exact", [])
    assert claim[slice(*result.reasons[0].span)] == "10"


async def test_with_no_model_it_says_what_it_could_not_check():
    result = await validate("The ferry carries cars.")
    assert result.verdict == "unknown" and "encoders are off" in result.unchecked[0]


async def test_only_a_whole_sentence_passes_as_a_copy():
    assert (await validate("Tickets are sold on board")).verdict == "pass"
    assert (await validate("It is safe.", "Nobody says that It is safe.")).verdict == "unknown"
    assert (await validate("It is safe.", "It is safe?")).verdict == "unknown"


async def test_another_language_is_not_given_to_the_english_model():
    source = "Der Zug ist um 9 Uhr nicht gefahren, und das ist ein Problem."
    result = await validate("Der Zug ist nicht gefahren.", source, encoders=True)
    assert result.verdict == "unknown" and "English" in result.unchecked[0]
    assert (await validate("Der Zug ist um 8 Uhr gefahren.", source)).verdict == "fail"


async def test_a_hosted_model_reads_where_there_is_no_encoder():
    model = reader(0.1)
    result = await validate("The ferry carries cars.", model=model)
    assert (result.verdict, result.rung, result.score) == ("fail", "fast", 0.1)
    assert "does not carry cars" in model.reads[0].text


@pytest.mark.parametrize(("reads", "rung"), [(None, "exact"), (True, "fast")])
async def test_a_small_model_reads_only_on_request(reads, rung):
    model = reader(0.9, small=True)
    result = await validate("No cars are carried.", validator=Validator(reads=reads), model=model)
    assert result.rung == rung


async def test_doubt_goes_to_the_deep_model():
    result = await validate("No cars are carried.", model=reader(0.5), deep_model=reader(0.95))
    assert (result.verdict, result.rung, result.unchecked) == ("pass", "deep", [])


async def test_a_model_that_cannot_answer_leaves_the_claim_unknown():
    def fail(text, question):
        raise ModelError("It chose none of the options.")

    model = ScriptedModel([], reader=fail, capabilities=Capabilities(reads=True))
    result = await validate("No cars are carried.", model=model)
    assert result.verdict == "unknown" and "none of the options" in result.unchecked[0]


async def test_empty_texts():
    assert (await validate(" . ")).verdict == "unknown"
    assert (await validate("It rains.", "")).verdict == "fail"


async def test_a_read_on_the_local_engine(small_model):
    result = await validate(
        "No cars are carried.", validator=Validator(reads=True), model=small_model
    )
    assert result.rung == "fast" and 0 < result.score < 1


async def test_a_long_claim_is_read_only_up_to_its_first_fault():
    claim = "The ferry carries cars. " + "You can buy a ticket. " * 200
    result = await validate(claim, "It does not carry cars. Tickets are sold.", encoders=True)
    assert result.verdict == "fail" and len(result.reasons) == 8


async def test_a_sentence_that_the_encoder_may_cut_does_not_pass():
    claim = "Tickets are sold on board" + " and tickets are sold on board" * 35
    assert (await validate(claim, encoders=True)).verdict != "pass"


POLICY = (
    "Unused items can be returned within 30 days of delivery. Standard delivery takes 3 to 5 "
    "business days. Refunds go to the original card."
)


@pytest.mark.parametrize(
    "frame",
    [
        "Hi Jo, {}",
        "Dear Ms Lind,\n\n{}\n\nKind regards,\nAmir",
        "Thanks for reaching out, Noor! {} Have a good day.",
        "I'm sorry to hear that. {} Best regards, Support",
    ],
)
async def test_courtesies_need_no_source_and_hide_nothing(frame):
    true = await validate(frame.format("Refunds go to your original card."), POLICY, encoders=True)
    assert true.verdict == "pass" and "courtesy" in true.unchecked[0]
    for false in "Refunds are paid in cash.", "Refunds go through Stripe.", "You have 60 days.":
        claim = frame.format(false)
        result = await validate(claim, POLICY, encoders=True)
        assert result.verdict == "fail"
        assert any(claim[slice(*reason.span)] in false for reason in result.reasons)


@pytest.mark.parametrize(
    "courtesy",
    [
        "Thanks for your payment of 40 euros.",
        "Sorry that we lost your parcel.",
        "Enjoy your free gift!",
        "Feel free to return used items too.",
        "Let me know at help@example.com.",
        "We are here to help around the clock.",
        "Thank you for your order on Monday.",
    ],
)
async def test_a_fact_in_polite_words_is_checked(courtesy):
    claim = f"Refunds go to the original card. {courtesy}"
    assert (await validate(claim, POLICY, encoders=True)).verdict != "pass"


async def test_a_claim_of_courtesies_alone_is_unknown():
    result = await validate("Hello Jo! Thanks for your message.", POLICY, encoders=True)
    assert result.verdict == "unknown" and "only courtesies" in result.reasons[0].message


@pytest.mark.parametrize("stamp", ["2026-12-20", "2026-12-20T09:30:00Z"])
@pytest.mark.parametrize(
    ("day", "passes"),
    [
        ("20 December", True),
        ("December 20th, 2026", True),
        ("2026-12-20", True),
        ("12 December", False),
        ("20 November", False),
        ("20 December 2025", False),
    ],
)
async def test_a_date_in_words_is_held_against_json(stamp, day, passes):
    source = f'{{"order":"A-48213","status":"delivered","delivered_on":"{stamp}"}}'
    result = await validate(f"Order A-48213 was delivered on {day}.", source, encoders=True)
    assert (result.verdict == "pass") == passes


@pytest.mark.parametrize("days", ["3 to 5", "3-5", "between three and five", "3 or 5"])
async def test_one_end_of_a_range_is_not_the_range(days):
    source = f"Standard delivery takes {days} business days. Refunds go to the original card."
    for end in 3, 5:
        claim = f"Standard delivery takes {end} business days."
        assert (await validate(claim, source, encoders=True)).verdict != "pass"
    claim = f"It takes {days} business days with standard delivery."
    assert (await validate(claim, source, encoders=True)).verdict == "pass"
