PRAGMA application_id = 0x4F524348;
PRAGMA user_version = 1;
BEGIN TRANSACTION;
CREATE TABLE runs (
            id TEXT PRIMARY KEY, trace_id TEXT NOT NULL, parent_id TEXT, name TEXT NOT NULL,
            start_ns INTEGER NOT NULL, duration_ns INTEGER NOT NULL, status TEXT NOT NULL,
            error TEXT, steps INTEGER NOT NULL, escalations INTEGER NOT NULL,
            usage TEXT NOT NULL, phases TEXT NOT NULL, labels TEXT NOT NULL);
INSERT INTO "runs" VALUES('244fc4aee760482f','b479d6778ede51b5fb4ad39ad071969e',NULL,'ask',1798197464871755688,728216,'ok',NULL,2,0,'{"input_tokens": 2, "output_tokens": 1}','{"load": 2.8373e-05, "other": 0.000699843}','ask
fake');
CREATE TABLE steps (
            run_id TEXT NOT NULL, span_id TEXT NOT NULL, parent_id TEXT, kind TEXT NOT NULL,
            name TEXT NOT NULL, start_ns INTEGER NOT NULL, duration_ns INTEGER NOT NULL,
            status TEXT NOT NULL, error TEXT, attributes TEXT,
            input_tokens INTEGER, output_tokens INTEGER, cached_tokens INTEGER,
            reasoning_tokens INTEGER, pinned_tokens INTEGER, passes INTEGER, cost REAL,
            load REAL, queue REAL, retry REAL, prefill REAL, denoise REAL, batch_size REAL);
INSERT INTO "steps" VALUES('244fc4aee760482f','244fc4aee760482f',NULL,'agent','ask',1798197464871755688,728216,'ok',NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL);
INSERT INTO "steps" VALUES('244fc4aee760482f','9e61e62d47114897','244fc4aee760482f','chat','fake',1798197464872193731,264865,'ok',NULL,'{"gen_ai.provider.name": "orchestra.testing", "tier": "fast", "gen_ai.operation.name": "text_completion", "gen_ai.request.max_tokens": 256, "gen_ai.request.temperature": 0.0, "gen_ai.request.top_p": 1.0, "gen_ai.response.time_to_first_chunk": 0.000185918, "gen_ai.response.finish_reasons": ["stop"]}',2,1,0,0,0,0,0.0,2.8373e-05,0.0,0.0,0.0,0.0,0.0);
CREATE INDEX runs_by_start ON runs (start_ns);
CREATE INDEX runs_by_trace ON runs (trace_id);
CREATE INDEX steps_by_run ON steps (run_id);
COMMIT;
