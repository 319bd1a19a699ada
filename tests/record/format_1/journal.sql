-- A journal of format 1, as it was written. Never regenerate it: later versions must open this very one.
PRAGMA application_id = 2036621671;
PRAGMA user_version = 1;
PRAGMA journal_mode = wal;
BEGIN TRANSACTION;
CREATE TABLE cache (key TEXT PRIMARY KEY, stored REAL NOT NULL, expires REAL NOT NULL, output TEXT NOT NULL);
INSERT INTO "cache" VALUES('4d5003fbf605a1e1157b7c8b9c1e011a',1.79889968961655831339e+09,1.79890328961655831339e+09,'[1,null]');
CREATE TABLE events (id INTEGER PRIMARY KEY, batch TEXT NOT NULL);
INSERT INTO "events" VALUES(4294967296,'[["run_started",null,3.560299956006929e-05,{"run_id":"a0f3a6d22b5c","workflow":"w","started":"2027-01-02T14:21:29.599187+00:00"}],["patched",null,0.00013390999993134756,{"origin":"patch","trigger":"patch","reason":null,"ops":[{"op":"add","id":"extra","node":{"tool":"value","args":{"value":1},"cache":"1h"}}]}],["planned",null,0.00045366700032900553,{"part":"nodes","nodes":[["pay","shell","template",[]],["child","workflow","template",[]],["binary","shell","template",[]],["token","shell","template",[]],["lost","shell","template",[]],["ok","approval","template",[]],["ship","shell","template",["ok","lost","token"]],["extra","value","patch",[]]]}],["waiting","ok",0.0006555079999088775,{"message":"Go on?","about":{},"ticket":"45f9461595d3594d","digest":"cc3f839398a4ad1a48fb76e94b1f0be0","asked_at":0.0006292289999692002}],["expanded","pay",0.0011863099998663529,{"count":2,"items":[["a","b"],null]}],["started","child",0.0015453260002686875,{}],["planned","child",0.0015730369996163063,{"part":"nodes","nodes":[["child/say","shell","template",[]]]}],["planned","pay[0]",0.002208345000326517,{"part":"checks","nodes":[["pay[0]@small","value","rule:small",[]]]}],["planned","pay[1]",0.0024241370001618634,{"part":"checks","nodes":[["pay[1]@small","value","rule:small",[]]]}]]');
INSERT INTO "events" VALUES(4294967297,'[["started","token",0.0026600900000630645,{"attempt":1,"args":{"run":"echo ***","expect":[0]},"effect":"874d33c8c634249152888ceabce44e72","site":"e688e4cd35d638b80b96105c308f93f2"}],["started","lost",0.002713468999900215,{"attempt":1,"args":{"run":"sleep 9","expect":[0]},"effect":"37a4a47289365d86b9503a4f55b6db1c","site":"f0ecc71ac414f02bb39388bc8aea9832"}],["started","binary",0.002745767000305932,{"attempt":1,"args":{"run":"printf ''\\377\\001''","expect":[0]},"effect":"4379f168137ad9fcf619246a7a85ea0e","site":"365248807e35db15e1e2b8bbb7ebabf2"}],["started","extra",0.002774620000309369,{"attempt":1,"args":{"value":1}}],["started","child/say",0.0027986659997623065,{"attempt":1,"args":{"run":"echo 3.10","expect":[0]},"effect":"141072aba0f925a0ea61ba28e4913221","site":"f330504529bbc410e34a5f2e9912315d"}],["started","pay[0]@small",0.0028233129996806383,{"attempt":1,"args":{"value":true}}],["started","pay[1]@small",0.002843272999598412,{"attempt":1,"args":{"value":true}}]]');
INSERT INTO "events" VALUES(4294967298,'[["ended","extra",0.0031533760002275812,{"status":"success","output":1,"busy":0.00020468599996092962}],["ended","pay[0]@small",0.003209458999663184,{"status":"success","output":true,"busy":3.455000296526123e-06}],["verdict","pay[0]",0.003227997000067262,{"rule":"small","passed":true,"why":null,"tool":"shell","args":{"run":"echo paying a >&2; echo paid a","expect":[0]}}],["ended","pay[1]@small",0.0032836299997143215,{"status":"success","output":true,"busy":2.5530007405905053e-06}],["verdict","pay[1]",0.0033312810001007165,{"rule":"small","passed":true,"why":null,"tool":"shell","args":{"run":"echo paying b >&2; echo paid b","expect":[0]}}]]');
INSERT INTO "events" VALUES(4294967299,'[["counted","pay[0]",0.013766692999524821,{"rules":["small"]}],["counted","pay[1]",0.013793193000310566,{"rules":["small"]}]]');
INSERT INTO "events" VALUES(4294967300,'[["started","pay[0]",0.01417263900020771,{"attempt":1,"args":{"run":"echo paying a >&2; echo paid a","expect":[0]},"effect":"0ef66c67f5c5474ac697f07a51366c49","site":"da7b6cdfb0d0cb8f06474354e2f94d2d","once":"d805d2c30d811c3f5551e87eac77abea"}],["started","pay[1]",0.014214251000339573,{"attempt":1,"args":{"run":"echo paying b >&2; echo paid b","expect":[0]},"effect":"8606005edf0d030f2d07e837c3f558ef","site":"28561031bce71572b0e17cb67c07f480","once":"4e94fb8bb17fd03cd4b63bdc56401043"}]]');
INSERT INTO "events" VALUES(4294967301,'[["ended","token",0.014490833999843744,{"status":"success","output":"***","recipe":{"marks":[[0,["TOKEN","plain"]]]},"busy":0.010306629999831785}],["ended","binary",0.016676465999807988,{"status":"success","output":{"$blob":"/srv/project/.yamldag/runs/a0f3a6d22b5c/blobs/437cb43a30226e639b33d84533cfc3ddd970a40055b9c8c0bf7e3795cf184eb6.bin","bytes":2},"recipe":{"file":"bytes","lazy":false,"marks":[]},"busy":0.004323191000366933}]]');
INSERT INTO "events" VALUES(4294967302,'[["ended","child/say",0.01738638499955414,{"status":"success","output":"3.10","busy":0.00532229200052825}],["ended","child",0.01746413099954225,{"status":"success","output":{"said":"3.10"}}]]');
INSERT INTO "events" VALUES(4294967303,'[["ended","pay[0]",0.02362314200036053,{"status":"success","output":"paid a","busy":0.005924670999775117}]]');
INSERT INTO "events" VALUES(4294967304,'[["ended","pay[1]",0.024242616000265116,{"status":"success","output":"paid b","busy":0.0020968089993402828}],["ended","pay",0.02428696199967817,{"status":"success","output":["paid a","paid b"]}]]');
INSERT INTO "events" VALUES(4294967305,'[["ended","lost",0.09096010600023874,{"status":"failed","error":{"kind":"timeout","message":"in doubt: the call may have taken effect, so nothing repeats it. Check, then use `yamldag resume a0f3a6d22b5c` with `--done lost` or `--rerun lost`; `idempotent: true` on the node lifts this. Cause: no result within the timeout of 50ms","code":null,"in_doubt":true},"busy":0.08171174500057532}]]');
INSERT INTO "events" VALUES(4294967306,'[["run_ended",null,0.0914582799996424,{"status":"waiting","error":null,"outputs":{},"active":0.09133198099971196}]]');
INSERT INTO "events" VALUES(4294967307,'[["run_resumed",null,0.26755859299919393,{"settled":{},"released":[],"holding_site":[],"counts":{},"dropped":[],"reset":["ok","ship"],"begun":{},"asked":{"ok":null},"refreshed":[]}],["planned",null,0.2679404529999374,{"part":"nodes","nodes":[["pay","shell","template",[]],["child","workflow","template",[]],["binary","shell","template",[]],["token","shell","template",[]],["lost","shell","template",[]],["ok","approval","template",[]],["ship","shell","template",["ok","lost","token"]],["extra","value","patch",[]]]}],["waiting","ok",0.26818028099933144,{"message":"Go on?","about":{},"ticket":"45f9461595d3594d","digest":"cc3f839398a4ad1a48fb76e94b1f0be0","asked_at":0.0006292289999692002}]]');
INSERT INTO "events" VALUES(4294967308,'[["run_ended",null,0.2686062469992976,{"status":"waiting","error":null,"outputs":{},"active":0.09234225899945159}]]');
CREATE TABLE logs (id INTEGER PRIMARY KEY, batch TEXT NOT NULL);
INSERT INTO "logs" VALUES(4294967296,'[["log","token",0.013900031999583007,{"attempt":1,"stream":"stdout","lines":["***"]}]]');
INSERT INTO "logs" VALUES(4294967297,'[["log","binary",0.014758694000192918,{"attempt":1,"stream":"stdout","lines":["\ufffd\u0001"]}]]');
INSERT INTO "logs" VALUES(4294967298,'[["log","child/say",0.016927249999753258,{"attempt":1,"stream":"stdout","lines":["3.10"]}]]');
INSERT INTO "logs" VALUES(4294967299,'[["log","pay[0]",0.023436223000317113,{"attempt":1,"stream":"stderr","lines":["paying a"]}],["log","pay[0]",0.023477824999645236,{"attempt":1,"stream":"stdout","lines":["paid a"]}]]');
INSERT INTO "logs" VALUES(4294967300,'[["log","pay[1]",0.023932764000164752,{"attempt":1,"stream":"stderr","lines":["paying b"]}],["log","pay[1]",0.024114394999742217,{"attempt":1,"stream":"stdout","lines":["paid b"]}]]');
CREATE TABLE once (
        key TEXT PRIMARY KEY, state TEXT NOT NULL, run_id TEXT NOT NULL, node TEXT NOT NULL, output TEXT
    );
INSERT INTO "once" VALUES('d805d2c30d811c3f5551e87eac77abea','done','a0f3a6d22b5c','pay[0]','["paid a",null]');
INSERT INTO "once" VALUES('4e94fb8bb17fd03cd4b63bdc56401043','done','a0f3a6d22b5c','pay[1]','["paid b",null]');
CREATE TABLE origins (run INTEGER PRIMARY KEY, origin TEXT NOT NULL);
INSERT INTO "origins" VALUES(1,'{"root":"..","secrets":["TOKEN"],"sealed":[{"request":{"folder":".","path":"w.yaml","mapping":null,"rule_paths":[],"patches":[{"path":"p.yaml","value":null,"origin":"patch","trigger":"patch","failures":{}}]},"sources":{"texts":{"w.yaml":"secrets: [TOKEN]\ninputs: {version: 3.10}\nnodes:\n  pay:\n    foreach: [a, b]\n    tags: payment\n    once: $<item>\n    run: echo paying $<item> >&2; echo paid $<item>\n  child:\n    tool: workflow\n    args:\n      file: child.yaml\n      inputs:\n        version: $<inputs.version>\n  binary: {run: printf ''\\377\\001''}\n  token: {run: echo $<secrets.TOKEN>}\n  lost: {run: sleep 9, timeout: 50ms}\n  ok: {tool: approval}\n  ship:\n    needs: [ok, lost]\n    run: echo ship $<token.output> >> calls\noutputs:\n  all:\n    - $<pay.output>\n    - $<child.output>\n    - $<lost.output>\n    - $<ok.output.approved>\n","p.yaml":"ops:\n  - {op: add, id: extra, node: {tool: value, args: {value: 1}, cache: 1h}}\n","rules/small.yaml":"match: {tags: payment}\nmax_calls: 5\ncheck: {tool: value, args: {value: true}, passes: this.output}\n","child.yaml":"inputs: {version: {type: string}}\nnodes:\n  say: {run: echo $<inputs.version>}\noutputs: {said: $<say.output>}\n"},"listings":{"rules":["rules/small.yaml"]},"roots":{".":"."}},"first_sources":null,"inputs":{"version":3.1},"given":[],"only":[],"concurrency":null,"time":"2027-01-02T14:21:29.598432+00:00","model":null,"executor":null},null]}');
CREATE TABLE requests (
        id INTEGER PRIMARY KEY AUTOINCREMENT,
        run INTEGER NOT NULL,
        ticket TEXT NOT NULL,
        answer TEXT NOT NULL,
        UNIQUE (run, ticket)
    );
INSERT INTO "requests" VALUES(1,1,'45f9461595d3594d','{"approved":true,"by":"finance","comment":null,"at":1798899689.9884596}');
CREATE TABLE runs (
        number INTEGER PRIMARY KEY AUTOINCREMENT,
        id TEXT NOT NULL UNIQUE,
        workflow TEXT NOT NULL,
        identity TEXT NOT NULL,
        status TEXT NOT NULL,
        started TEXT NOT NULL,
        touched REAL NOT NULL,
        wall REAL,
        error TEXT,
        in_doubt INTEGER NOT NULL DEFAULT 0
    );
INSERT INTO "runs" VALUES(1,'a0f3a6d22b5c','w','w','waiting','2027-01-02T14:21:29.599187+00:00',1.79889968986800098419e+09,2.68606246999297582078e-01,NULL,1);
CREATE TABLE scheduled (
        identity TEXT NOT NULL, time INTEGER NOT NULL, state TEXT NOT NULL, run_id TEXT NOT NULL,
        PRIMARY KEY (identity, time)
    );
CREATE TABLE summaries (run INTEGER PRIMARY KEY, nodes TEXT NOT NULL);
INSERT INTO "summaries" VALUES(1,'{"child":[1,0.015919,0.015919,0,{}],"binary":[1,0.004323,0.004323,0,{}],"token":[1,0.010307,0.010307,0,{}],"lost":[0,0.0,0.0,0,{"timeout":1}],"ok":[0,0.0,0.0,0,{}],"extra":[1,0.000205,0.000205,0,{}],"pay":[2,0.008022,0.005925,0,{}],"child/say":[1,0.005322,0.005322,0,{}],"pay@small":[2,6e-06,3e-06,0,{}]}');
CREATE INDEX runs_by_identity ON runs (identity, number);
DELETE FROM "sqlite_sequence";
INSERT INTO "sqlite_sequence" VALUES('runs',2);
INSERT INTO "sqlite_sequence" VALUES('requests',1);
COMMIT;
