import json
import math
from dataclasses import replace
from datetime import date

import pytest
from pydantic import BaseModel

from orchestra import InputError, Limits, ModelError, Orchestra
from orchestra.testing import Capabilities, FunctionModel, ScriptedModel, tool_call
from orchestra_agents.extractor import Extractor, ExtractorInput
from orchestra_engine.completion import Completion, TokenLogprob

pytestmark = pytest.mark.anyio

TEXT = "Invoice NH-88213 from Nimbus. Total $1,277.35, due 28.12.2026. Ask ines@example.com."


class Invoice(BaseModel):
    vendor: str
    total: float
    due: date
    email: str | None
    phone: str | None


RIGHT = {"vendor": "Nimbus", "total": 1277.35, "due": "2026-12-28", "email": "ines@example.com"}


def small(**values):
    """A small model that writes these values, and is sure of them."""
    call = tool_call("record", **values)
    tokens = [TokenLogprob(call.arguments, math.log(0.99))]
    completion = Completion(text="", tool_calls=[call], logprobs=tokens)
    return FunctionModel(lambda _: completion, capabilities=Capabilities(small=True))


def schema(**properties):
    return {"type": "object", "properties": properties}


async def extract(fast, deep=None, text=TEXT, form=Invoice, encoders=False):
    async with Orchestra(fast, deep, encoders=encoders) as orchestra:
        return (await orchestra.run(Extractor(), ExtractorInput(text=text, schema=form))).output


async def test_values_are_copied_and_converted_and_an_invented_one_is_null():
    written = {**RIGHT, "due": "28.12.2026", "email": "es@example.com", "phone": "555-0100"}
    found = await extract(small(**written))
    assert found.value == Invoice(**RIGHT, phone=None)
    words = {name: TEXT[span.start : span.end] for name, span in found.spans.items()}
    assert words == {**RIGHT, "total": "1,277.35", "due": "28.12.2026"}
    assert json.loads(json.dumps(Extractor().dump(found)))["value"]["due"] == "2026-12-28"


async def test_a_required_value_that_is_absent_is_unsure():
    found = await extract(small(**{**RIGHT, "vendor": "Acme"}))
    assert (found.value, found.fields["vendor"]) == (None, None)
    assert "vendor" in found.unsure and found.notes[0].startswith("vendor:")


async def test_a_number_that_no_reading_gave_is_not_an_answer():
    form = {**schema(rent={"type": "number"}), "required": ["rent"]}
    found = await extract(small(rent=900), text="The fox jumped 3 times.", form=form)
    assert (found.value, found.unsure) == ({"rent": None}, ["rent"])


@pytest.mark.parametrize("text", ["Due 03/04/2026.", "Due on 3 April."])
async def test_a_date_that_is_ambiguous_or_has_no_year_is_unsure(text):
    form = schema(due={"type": ["string", "null"], "format": "date"})
    assert (await extract(small(due="2025-04-03"), text=text, form=form)).unsure == ["due"]


async def test_only_unsure_fields_go_to_the_deep_model():
    form = schema(due={"type": "string", "format": "date"}, vendor={"type": "string"})
    form["required"] = ["due", "vendor"]
    deep = ScriptedModel([tool_call("fill_in", vendor="Nimbus")])
    fast = ScriptedModel([tool_call("fill_in", due="2026-12-28", vendor="Acme")])
    async with Orchestra(fast, deep, encoders=False) as orchestra:
        found = (await orchestra.run(Extractor(form, min_confidence=0.6), TEXT)).output
    assert (found.value, found.unsure) == ({"due": "2026-12-28", "vendor": "Nimbus"}, [])
    assert found.rungs == {"due": "fast", "vendor": "deep"}
    assert list(deep.requests[0].tools[0]["function"]["parameters"]["properties"]) == ["vendor"]


async def test_a_failing_deep_model_leaves_the_fast_answer():
    found = await extract(
        small(**{**RIGHT, "vendor": "Acme"}), ScriptedModel([ModelError("Down.")])
    )
    assert found.fields["total"] == 1277.35 and "The deep model failed. Down." in found.notes


async def test_a_capable_model_is_not_overruled_but_is_unsure_where_the_text_differs():
    model = ScriptedModel([tool_call("fill_in", **{**RIGHT, "vendor": "Nimbus Hosting Ltd"})])
    found = await extract(model)
    assert (found.value.vendor, found.unsure) == ("Nimbus Hosting Ltd", ["vendor"])


async def test_lists_and_records_keep_only_what_the_text_has():
    item = schema(sku={"type": "string"}, count={"type": "integer"})
    written = [{"sku": "ZZ-0", "count": 7}, {"sku": "tn-910", "count": 2}]
    form, text = schema(items={"type": "array", "items": item}), "Two of TN-910, please."
    found = await extract(small(items=written), text=text, form=form)
    assert (found.value, found.unsure) == ({"items": [{"sku": "TN-910", "count": 2}]}, ["items"])
    assert found.spans["items.0.count"].text == "Two"


async def test_a_long_text_is_narrowed_and_spans_point_into_all_of_it():
    filler = "".join(f"Clause {n} binds both parties alike.\n" for n in range(2000))
    text, model = f"{filler}The deposit is $1,550.\n{filler}", small(deposit=1550)
    form = schema(deposit={"type": "number"}, landlord={"type": ["string", "null"]})
    found = await extract(model, text=text, form=form)
    span = found.spans["deposit"]
    assert (found.value["deposit"], text[span.start : span.end]) == (1550, "1,550")
    assert len(model.requests[0].messages[-1]["content"]) < 4000
    assert "landlord" in found.unsure  # it may be in what was not read


async def test_what_a_model_had_no_room_for_is_unsure():
    cut = replace(Completion(text=""), finish_reason="length")
    found = await extract(FunctionModel(lambda _: cut, capabilities=Capabilities(small=True)))
    assert {"vendor", "phone"} <= set(found.unsure)


async def test_the_encoder_answers_without_a_model():
    form = schema(passenger={"type": "string"}, destination={"type": "string"})
    form["required"] = ["passenger", "destination"]
    text = "The passenger Ravenna Holt is flying to Frankfurt."
    found = await extract(None, text=text, form=form, encoders=True)
    assert found.value == {"passenger": "Ravenna Holt", "destination": "Frankfurt"}
    assert set(found.rungs.values()) == {"encoder"}


async def test_the_denoiser_fills_a_form_and_no_model_writes():
    model, canvases = ScriptedModel([], capabilities=Capabilities(small=True)), []
    async with Orchestra(model, limits=Limits(steps=0, tokens=0)) as orchestra:
        found = (await orchestra.run(Extractor(Invoice, watch=canvases.append), TEXT)).output
    assert found.value == Invoice(**RIGHT, phone=None)
    assert set(found.rungs.values()) == {"encoder"}
    assert [{cell.state for cell in canvas} for canvas in canvases] == [{"noise"}, {"settled"}]


async def test_the_denoiser_fills_choices_lists_and_nested_records():
    form = schema(
        wish={"enum": ["refund", "exchange"]},
        colours={"type": "array", "items": {"type": "string"}},
        address=schema(city={"type": "string"}, postcode={"type": "string"}),
    )
    text = "Please exchange the scarves, in red and green. I live in Leeds, postcode LS1 4AP."
    found = await extract(None, text=text, form=form, encoders=True)
    address = {"city": "Leeds", "postcode": "LS1 4AP"}
    assert found.value == {"wish": "exchange", "colours": ["red", "green"], "address": address}
    assert found.spans["address.city"].text == "Leeds" and "colours" in found.unsure


@pytest.mark.parametrize(
    ("text", "field"),
    [
        ("Order K-2210 is late. K-1987 came on time.", {"type": "string"}),
        ("It was 40 euros, and is now 35 euros.", {"type": "number"}),
        ("Use a@example.com, not b@example.com.", {"type": "string"}),
        ("Moved from 3 May 2027 to 9 May 2027.", {"type": "string", "format": "date"}),
    ],
)
async def test_a_value_with_a_rival_is_never_sure(text, field):
    name = {"O": "late_order", "I": "new_price", "U": "contact", "M": "new_date"}[text[0]]
    form = {**schema(**{name: field}), "required": [name]}
    found = await extract(None, text=text, form=form, encoders=True)
    assert found.value[name] is not None and found.unsure == [name]


async def test_a_record_that_holds_only_a_zero_is_kept():
    form = schema(stock=schema(units_left={"type": "integer"}))
    found = await extract(None, text="There are 0 units left.", form=form, encoders=True)
    assert found.value == {"stock": {"units_left": 0}}


async def test_a_form_too_long_for_the_denoiser_is_unsure():
    options = [f"{n} " + "rather long words " * 15 for n in range(100)]
    found = await extract(
        None, form=schema(a={"enum": options}, b={"enum": options}), encoders=True
    )
    assert found.unsure == ["a", "b"] and "too long" in found.notes[0]


async def test_a_small_models_word_is_never_sure():
    assert set((await extract(small(**RIGHT))).unsure) == set(Invoice.model_fields)


async def test_the_engine_reads_a_form(small_model):
    form = schema(due={"type": "string", "format": "date"}, phone={"type": ["string", "null"]})
    found = await extract(small_model, form={**form, "required": ["due"]})
    assert found.value == {"due": "2026-12-28", "phone": None}


@pytest.mark.parametrize(
    ("form", "message"),
    [
        (None, "no schema"),
        ({"type": "string"}, "0 fields"),
        ({"": 1}, "0 fields"),
        ({"properties": 3}, "not valid"),
    ],
)
async def test_a_bad_schema_is_refused(form, message):
    with pytest.raises(InputError, match=message):
        await extract(None, form=form)
