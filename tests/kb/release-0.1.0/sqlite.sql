BEGIN TRANSACTION;
CREATE TABLE alembic_version (
	version_num VARCHAR(32) NOT NULL, 
	CONSTRAINT alembic_version_pkc PRIMARY KEY (version_num)
);
INSERT INTO "alembic_version" VALUES('v3.2.0.a');
CREATE TABLE builds (
	id TEXT NOT NULL, 
	started_at DATETIME NOT NULL, 
	finished_at DATETIME, 
	status TEXT NOT NULL, 
	recipe TEXT NOT NULL, 
	versions TEXT NOT NULL, 
	PRIMARY KEY (id)
);
INSERT INTO "builds" VALUES('399402d7a040','2026-12-26 07:16:30.398637','2026-12-26 07:16:30.424081','finished','{"seeds": [0]}','{"python": "3.11"}');
INSERT INTO "builds" VALUES('d4058d5c2bc9','2026-12-26 07:16:30.430793',NULL,'running','{"seeds": [1]}','{}');
CREATE TABLE datasets (
	id INTEGER NOT NULL, 
	name TEXT NOT NULL, 
	content_hash TEXT NOT NULL, 
	family TEXT NOT NULL, 
	role TEXT NOT NULL, 
	modality TEXT, 
	n_rows BIGINT, 
	n_features INTEGER, 
	n_classes INTEGER, 
	origin TEXT, 
	source TEXT, 
	licence TEXT, 
	openml_id INTEGER, 
	PRIMARY KEY (id), 
	CONSTRAINT datasets_key UNIQUE (name, content_hash)
);
INSERT INTO "datasets" VALUES(1,'iris','hash of iris','iris','benchmark',NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL);
INSERT INTO "datasets" VALUES(2,'wine','hash of wine','wine','knowledge',NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL);
CREATE TABLE evaluations (
	task_id INTEGER NOT NULL, 
	setting_id INTEGER NOT NULL, 
	status TEXT NOT NULL, 
	superseded BOOLEAN NOT NULL, 
	error TEXT, 
	seconds DOUBLE, 
	node TEXT, 
	build TEXT, 
	PRIMARY KEY (task_id, setting_id)
)
 WITHOUT ROWID

;
INSERT INTO "evaluations" VALUES(1,1,'ok',0,NULL,NULL,NULL,NULL);
INSERT INTO "evaluations" VALUES(2,1,'ok',1,NULL,NULL,NULL,'399402d7a040');
INSERT INTO "evaluations" VALUES(2,2,'ok',0,NULL,1.5,'a','399402d7a040');
INSERT INTO "evaluations" VALUES(2,3,'ok',0,NULL,NULL,NULL,'399402d7a040');
INSERT INTO "evaluations" VALUES(2,4,'failed',0,'diverged',NULL,NULL,'399402d7a040');
CREATE TABLE features (
	task_id INTEGER NOT NULL, 
	feature TEXT NOT NULL, 
	value DOUBLE, 
	PRIMARY KEY (task_id, feature)
)
 WITHOUT ROWID

;
INSERT INTO "features" VALUES(2,'entropy',0.5);
CREATE TABLE jobs (
	id TEXT NOT NULL, 
	kind TEXT NOT NULL, 
	status TEXT NOT NULL, 
	attempts INTEGER NOT NULL, 
	created_at DATETIME NOT NULL, 
	finished_at DATETIME, 
	leased_until DOUBLE, 
	result TEXT, 
	calibrator TEXT, 
	upload BLOB, 
	PRIMARY KEY (id)
);
INSERT INTO "jobs" VALUES('1ed4a29d85ce44ce98dd328177c2b183','tune','done',1,'2026-12-26 07:16:30.460294','2026-12-26 07:16:30.501176',NULL,'{"best": "beta"}','{"a": "calibrator"}',NULL);
INSERT INTO "jobs" VALUES('8f50375231c4409488c91c3ec1757a31','tune','queued',0,'2026-12-26 07:16:31.856255',NULL,NULL,NULL,NULL,X'7365636F6E642075706C6F6164');
CREATE TABLE meta_models (
	version INTEGER NOT NULL, 
	created_at DATETIME NOT NULL, 
	active BOOLEAN NOT NULL, 
	validation TEXT NOT NULL, 
	document TEXT NOT NULL, 
	PRIMARY KEY (version)
);
INSERT INTO "meta_models" VALUES(1,'2026-12-26 07:16:30.431468',1,'{"regret": 1}','{"weights": [1]}');
INSERT INTO "meta_models" VALUES(2,'2026-12-26 07:16:30.441105',0,'{"regret": 2}','{"weights": [2]}');
CREATE TABLE predictions (
	task_id INTEGER NOT NULL, 
	arrays BLOB NOT NULL, 
	PRIMARY KEY (task_id), 
	FOREIGN KEY(task_id) REFERENCES tasks (id)
);
INSERT INTO "predictions" VALUES(2,X'504B03042D00000008000000210071FB39ABFFFFFFFFFFFFFFFF05001400792E6E707901001000900000000000000048000000000000009BEC17EA1B10C9C850C650AD9E925A9C5CA46EA5A06E9369A1AEA3A09E965F54529498179F5F94920A12774BCC294E058A17672416A402F91A463A9A3A0AB50A14002E4606540000504B01022D032D00000008000000210071FB39AB4800000090000000050000000000000000000000800100000000792E6E7079504B05060000000001000100330000007F0000000000');
CREATE TABLE scores (
	task_id INTEGER NOT NULL, 
	setting_id INTEGER NOT NULL, 
	metric TEXT NOT NULL, 
	cv DOUBLE, 
	test DOUBLE, 
	PRIMARY KEY (task_id, setting_id, metric)
)
 WITHOUT ROWID

;
INSERT INTO "scores" VALUES(1,1,'brier',0.3,0.4);
INSERT INTO "scores" VALUES(2,1,'brier',0.01,0.01);
INSERT INTO "scores" VALUES(2,2,'brier',0.1,0.2);
INSERT INTO "scores" VALUES(2,3,'brier',0.2,0.3);
INSERT INTO "scores" VALUES(2,3,'log_loss',0.6,NULL);
CREATE TABLE settings (
	id INTEGER NOT NULL, 
	calibrator TEXT NOT NULL, 
	version INTEGER NOT NULL, 
	params TEXT NOT NULL, 
	PRIMARY KEY (id), 
	CONSTRAINT settings_key UNIQUE (calibrator, version, params)
);
INSERT INTO "settings" VALUES(1,'beta',1,'{}');
INSERT INTO "settings" VALUES(2,'beta',2,'{}');
INSERT INTO "settings" VALUES(3,'identity',1,'{}');
INSERT INTO "settings" VALUES(4,'platt',1,'{}');
CREATE TABLE smartcal_version (
	version_num VARCHAR(32) NOT NULL, 
	CONSTRAINT smartcal_version_pkc PRIMARY KEY (version_num)
);
INSERT INTO "smartcal_version" VALUES('0002');
CREATE TABLE standings (
	task_id INTEGER NOT NULL, 
	setting_id INTEGER NOT NULL, 
	metric TEXT NOT NULL, 
	won BOOLEAN NOT NULL, 
	test_rank DOUBLE NOT NULL, 
	PRIMARY KEY (task_id, setting_id, metric)
)
 WITHOUT ROWID

;
INSERT INTO "standings" VALUES(1,1,'brier',1,1.0);
INSERT INTO "standings" VALUES(2,2,'brier',1,1.0);
INSERT INTO "standings" VALUES(2,3,'brier',0,2.0);
INSERT INTO "standings" VALUES(2,3,'log_loss',1,1.0);
CREATE TABLE studies (
	study_id INTEGER NOT NULL, 
	study_name VARCHAR(512) NOT NULL, 
	PRIMARY KEY (study_id)
);
INSERT INTO "studies" VALUES(1,'1ed4a29d85ce44ce98dd328177c2b183');
CREATE TABLE study_directions (
	study_direction_id INTEGER NOT NULL, 
	direction VARCHAR(8) NOT NULL, 
	study_id INTEGER NOT NULL, 
	objective INTEGER NOT NULL, 
	PRIMARY KEY (study_direction_id), 
	UNIQUE (study_id, objective), 
	FOREIGN KEY(study_id) REFERENCES studies (study_id)
);
INSERT INTO "study_directions" VALUES(1,'MINIMIZE',1,0);
CREATE TABLE study_system_attributes (
	study_system_attribute_id INTEGER NOT NULL, 
	study_id INTEGER, 
	"key" VARCHAR(512), 
	value_json TEXT, 
	PRIMARY KEY (study_system_attribute_id), 
	UNIQUE (study_id, "key"), 
	FOREIGN KEY(study_id) REFERENCES studies (study_id)
);
CREATE TABLE study_user_attributes (
	study_user_attribute_id INTEGER NOT NULL, 
	study_id INTEGER, 
	"key" VARCHAR(512), 
	value_json TEXT, 
	PRIMARY KEY (study_user_attribute_id), 
	UNIQUE (study_id, "key"), 
	FOREIGN KEY(study_id) REFERENCES studies (study_id)
);
CREATE TABLE tasks (
	id INTEGER NOT NULL, 
	dataset_id INTEGER NOT NULL, 
	classifier TEXT NOT NULL, 
	seed BIGINT NOT NULL, 
	variant TEXT NOT NULL, 
	n_calibration INTEGER NOT NULL, 
	n_classes INTEGER, 
	n_test INTEGER, 
	error TEXT, 
	seconds DOUBLE, 
	node TEXT, 
	device TEXT, 
	build TEXT, 
	PRIMARY KEY (id), 
	CONSTRAINT tasks_key UNIQUE (dataset_id, classifier, seed, variant, n_calibration), 
	FOREIGN KEY(dataset_id) REFERENCES datasets (id), 
	FOREIGN KEY(build) REFERENCES builds (id)
);
INSERT INTO "tasks" VALUES(1,1,'forest',0,'clean',100,3,50,NULL,NULL,NULL,NULL,NULL);
INSERT INTO "tasks" VALUES(2,2,'forest',0,'clean',100,3,50,NULL,NULL,'a',NULL,'399402d7a040');
INSERT INTO "tasks" VALUES(3,2,'svm',0,'clean',100,3,50,'out of memory',NULL,NULL,NULL,'399402d7a040');
CREATE TABLE trial_heartbeats (
	trial_heartbeat_id INTEGER NOT NULL, 
	trial_id INTEGER NOT NULL, 
	heartbeat DATETIME NOT NULL, 
	PRIMARY KEY (trial_heartbeat_id), 
	UNIQUE (trial_id), 
	FOREIGN KEY(trial_id) REFERENCES trials (trial_id)
);
CREATE TABLE trial_intermediate_values (
	trial_intermediate_value_id INTEGER NOT NULL, 
	trial_id INTEGER NOT NULL, 
	step INTEGER NOT NULL, 
	intermediate_value FLOAT, 
	intermediate_value_type VARCHAR(7) NOT NULL, 
	PRIMARY KEY (trial_intermediate_value_id), 
	UNIQUE (trial_id, step), 
	FOREIGN KEY(trial_id) REFERENCES trials (trial_id)
);
CREATE TABLE trial_params (
	param_id INTEGER NOT NULL, 
	trial_id INTEGER, 
	param_name VARCHAR(512), 
	param_value FLOAT, 
	distribution_json TEXT, 
	PRIMARY KEY (param_id), 
	UNIQUE (trial_id, param_name), 
	FOREIGN KEY(trial_id) REFERENCES trials (trial_id)
);
CREATE TABLE trial_system_attributes (
	trial_system_attribute_id INTEGER NOT NULL, 
	trial_id INTEGER, 
	"key" VARCHAR(512), 
	value_json TEXT, 
	PRIMARY KEY (trial_system_attribute_id), 
	UNIQUE (trial_id, "key"), 
	FOREIGN KEY(trial_id) REFERENCES trials (trial_id)
);
CREATE TABLE trial_user_attributes (
	trial_user_attribute_id INTEGER NOT NULL, 
	trial_id INTEGER, 
	"key" VARCHAR(512), 
	value_json TEXT, 
	PRIMARY KEY (trial_user_attribute_id), 
	UNIQUE (trial_id, "key"), 
	FOREIGN KEY(trial_id) REFERENCES trials (trial_id)
);
CREATE TABLE trial_values (
	trial_value_id INTEGER NOT NULL, 
	trial_id INTEGER NOT NULL, 
	objective INTEGER NOT NULL, 
	value FLOAT, 
	value_type VARCHAR(7) NOT NULL, 
	PRIMARY KEY (trial_value_id), 
	UNIQUE (trial_id, objective), 
	FOREIGN KEY(trial_id) REFERENCES trials (trial_id)
);
INSERT INTO "trial_values" VALUES(1,1,0,0.25,'FINITE');
CREATE TABLE trials (
	trial_id INTEGER NOT NULL, 
	number INTEGER, 
	study_id INTEGER, 
	state VARCHAR(8) NOT NULL, 
	datetime_start DATETIME, 
	datetime_complete DATETIME, 
	PRIMARY KEY (trial_id), 
	FOREIGN KEY(study_id) REFERENCES studies (study_id)
);
INSERT INTO "trials" VALUES(1,0,1,'COMPLETE','2026-12-26 07:16:30.509375','2026-12-26 07:16:30.509375');
CREATE TABLE version_info (
	version_info_id INTEGER NOT NULL, 
	schema_version INTEGER, 
	library_version VARCHAR(256), 
	PRIMARY KEY (version_info_id), 
	CHECK (version_info_id=1)
);
INSERT INTO "version_info" VALUES(1,12,'5.1.0');
CREATE VIEW results AS 
    SELECT t.id AS task_id, d.name AS dataset, d.family, d.role, t.classifier, t.seed, t.variant, t.n_calibration, s.calibrator, s.params, CAST('cv' AS TEXT) AS split, v.metric,
        v.cv AS value, t.n_classes, d.modality, d.content_hash
    FROM tasks t JOIN datasets d ON d.id = t.dataset_id
    JOIN evaluations e ON e.task_id = t.id AND NOT e.superseded
    JOIN settings s ON s.id = e.setting_id
    JOIN scores v ON v.task_id = e.task_id AND v.setting_id = e.setting_id
    WHERE v.cv IS NOT NULL UNION ALL 
    SELECT t.id AS task_id, d.name AS dataset, d.family, d.role, t.classifier, t.seed, t.variant, t.n_calibration, s.calibrator, s.params, CAST('test' AS TEXT) AS split, v.metric,
        v.test AS value, t.n_classes, d.modality, d.content_hash
    FROM tasks t JOIN datasets d ON d.id = t.dataset_id
    JOIN evaluations e ON e.task_id = t.id AND NOT e.superseded
    JOIN settings s ON s.id = e.setting_id
    JOIN scores v ON v.task_id = e.task_id AND v.setting_id = e.setting_id
    WHERE v.test IS NOT NULL;
CREATE VIEW winners AS 
        SELECT t.id AS task_id, d.name AS dataset, d.family, d.role, t.classifier, t.seed, t.variant, t.n_calibration, w.metric, s.calibrator, s.params, v.test AS value, v.cv AS cv_value,
            t.n_classes, d.modality, d.content_hash
        FROM tasks t JOIN datasets d ON d.id = t.dataset_id
        JOIN standings w ON w.task_id = t.id AND w.won
        JOIN settings s ON s.id = w.setting_id
        JOIN scores v ON v.task_id = w.task_id AND v.setting_id = w.setting_id AND v.metric = w.metric;
CREATE VIEW meta_features AS 
        SELECT t.id AS task_id, d.name AS dataset, d.family, d.role, t.classifier, t.seed, t.variant, t.n_calibration, f.feature, f.value, t.n_classes, d.modality, d.content_hash
        FROM tasks t JOIN datasets d ON d.id = t.dataset_id JOIN features f ON f.task_id = t.id;
CREATE VIEW leaderboard AS 
        SELECT w.metric, s.calibrator, COUNT(*) AS tasks, COUNT(*) FILTER (WHERE w.won) AS wins,
            AVG(w.test_rank) AS mean_rank
        FROM standings w JOIN settings s ON s.id = w.setting_id
        GROUP BY w.metric, s.calibrator;
CREATE VIEW failures AS 
        SELECT t.id AS task_id, d.name AS dataset, d.family, d.role, t.classifier, t.seed, t.variant, t.n_calibration, s.calibrator, s.params, e.error, e.node, e.build, t.n_classes, d.modality, d.content_hash
        FROM tasks t JOIN datasets d ON d.id = t.dataset_id
    JOIN evaluations e ON e.task_id = t.id AND NOT e.superseded
    JOIN settings s ON s.id = e.setting_id WHERE e.status = 'failed'
        UNION ALL
        SELECT t.id AS task_id, d.name AS dataset, d.family, d.role, t.classifier, t.seed, t.variant, t.n_calibration, NULL, NULL, t.error, t.node, t.build, t.n_classes, d.modality, d.content_hash
        FROM tasks t JOIN datasets d ON d.id = t.dataset_id WHERE t.error IS NOT NULL;
CREATE INDEX jobs_by_status ON jobs (status, created_at);
CREATE UNIQUE INDEX ix_studies_study_name ON studies (study_name);
CREATE INDEX ix_trials_study_id ON trials (study_id);
COMMIT;
