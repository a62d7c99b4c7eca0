SET statement_timeout = 0;
SET lock_timeout = 0;
SET idle_in_transaction_session_timeout = 0;
SET client_encoding = 'UTF8';
SET standard_conforming_strings = on;
SELECT pg_catalog.set_config('search_path', '', false);
SET check_function_bodies = false;
SET xmloption = content;
SET client_min_messages = warning;
SET row_security = off;
CREATE TYPE public.studydirection AS ENUM (
    'NOT_SET',
    'MINIMIZE',
    'MAXIMIZE'
);
CREATE TYPE public.trialintermediatevaluetype AS ENUM (
    'FINITE',
    'INF_POS',
    'INF_NEG',
    'NAN'
);
CREATE TYPE public.trialstate AS ENUM (
    'RUNNING',
    'COMPLETE',
    'PRUNED',
    'FAIL',
    'WAITING'
);
CREATE TYPE public.trialvaluetype AS ENUM (
    'FINITE',
    'INF_POS',
    'INF_NEG'
);
SET default_tablespace = '';
SET default_table_access_method = heap;
CREATE TABLE public.alembic_version (
    version_num character varying(32) NOT NULL
);
CREATE TABLE public.builds (
    id text NOT NULL,
    started_at timestamp with time zone NOT NULL,
    finished_at timestamp with time zone,
    status text NOT NULL,
    recipe text NOT NULL,
    versions text NOT NULL
);
CREATE TABLE public.datasets (
    id integer NOT NULL,
    name text NOT NULL,
    content_hash text NOT NULL,
    family text NOT NULL,
    role text NOT NULL,
    modality text,
    n_rows bigint,
    n_features integer,
    n_classes integer,
    origin text,
    source text,
    licence text,
    openml_id integer
);
CREATE SEQUENCE public.datasets_id_seq
    AS integer
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1;
ALTER SEQUENCE public.datasets_id_seq OWNED BY public.datasets.id;
CREATE TABLE public.evaluations (
    task_id integer NOT NULL,
    setting_id integer NOT NULL,
    status text NOT NULL,
    superseded boolean NOT NULL,
    error text,
    seconds double precision,
    node text,
    build text
);
CREATE TABLE public.settings (
    id integer NOT NULL,
    calibrator text NOT NULL,
    version integer NOT NULL,
    params text NOT NULL
);
CREATE TABLE public.tasks (
    id integer NOT NULL,
    dataset_id integer NOT NULL,
    classifier text NOT NULL,
    seed bigint NOT NULL,
    variant text NOT NULL,
    n_calibration integer NOT NULL,
    n_classes integer,
    n_test integer,
    error text,
    seconds double precision,
    node text,
    device text,
    build text
);
CREATE VIEW public.failures AS
 SELECT t.id AS task_id,
    d.name AS dataset,
    d.family,
    d.role,
    t.classifier,
    t.seed,
    t.variant,
    t.n_calibration,
    s.calibrator,
    s.params,
    e.error,
    e.node,
    e.build,
    t.n_classes,
    d.modality,
    d.content_hash
   FROM (((public.tasks t
     JOIN public.datasets d ON ((d.id = t.dataset_id)))
     JOIN public.evaluations e ON (((e.task_id = t.id) AND (NOT e.superseded))))
     JOIN public.settings s ON ((s.id = e.setting_id)))
  WHERE (e.status = 'failed'::text)
UNION ALL
 SELECT t.id AS task_id,
    d.name AS dataset,
    d.family,
    d.role,
    t.classifier,
    t.seed,
    t.variant,
    t.n_calibration,
    NULL::text AS calibrator,
    NULL::text AS params,
    t.error,
    t.node,
    t.build,
    t.n_classes,
    d.modality,
    d.content_hash
   FROM (public.tasks t
     JOIN public.datasets d ON ((d.id = t.dataset_id)))
  WHERE (t.error IS NOT NULL);
CREATE TABLE public.features (
    task_id integer NOT NULL,
    feature text NOT NULL,
    value double precision
);
CREATE TABLE public.jobs (
    id text NOT NULL,
    kind text NOT NULL,
    status text NOT NULL,
    attempts integer NOT NULL,
    created_at timestamp with time zone NOT NULL,
    finished_at timestamp with time zone,
    leased_until double precision,
    result text,
    calibrator text,
    upload bytea
);
CREATE TABLE public.standings (
    task_id integer NOT NULL,
    setting_id integer NOT NULL,
    metric text NOT NULL,
    won boolean NOT NULL,
    test_rank double precision NOT NULL
);
CREATE VIEW public.leaderboard AS
 SELECT w.metric,
    s.calibrator,
    count(*) AS tasks,
    count(*) FILTER (WHERE w.won) AS wins,
    avg(w.test_rank) AS mean_rank
   FROM (public.standings w
     JOIN public.settings s ON ((s.id = w.setting_id)))
  GROUP BY w.metric, s.calibrator;
CREATE VIEW public.meta_features AS
 SELECT t.id AS task_id,
    d.name AS dataset,
    d.family,
    d.role,
    t.classifier,
    t.seed,
    t.variant,
    t.n_calibration,
    f.feature,
    f.value,
    t.n_classes,
    d.modality,
    d.content_hash
   FROM ((public.tasks t
     JOIN public.datasets d ON ((d.id = t.dataset_id)))
     JOIN public.features f ON ((f.task_id = t.id)));
CREATE TABLE public.meta_models (
    version integer NOT NULL,
    created_at timestamp with time zone NOT NULL,
    active boolean NOT NULL,
    validation text NOT NULL,
    document text NOT NULL
);
CREATE SEQUENCE public.meta_models_version_seq
    AS integer
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1;
ALTER SEQUENCE public.meta_models_version_seq OWNED BY public.meta_models.version;
CREATE TABLE public.predictions (
    task_id integer NOT NULL,
    arrays bytea NOT NULL
);
ALTER TABLE ONLY public.predictions ALTER COLUMN arrays SET STORAGE EXTERNAL;
CREATE TABLE public.scores (
    task_id integer NOT NULL,
    setting_id integer NOT NULL,
    metric text NOT NULL,
    cv double precision,
    test double precision
);
CREATE VIEW public.results AS
 SELECT t.id AS task_id,
    d.name AS dataset,
    d.family,
    d.role,
    t.classifier,
    t.seed,
    t.variant,
    t.n_calibration,
    s.calibrator,
    s.params,
    'cv'::text AS split,
    v.metric,
    v.cv AS value,
    t.n_classes,
    d.modality,
    d.content_hash
   FROM ((((public.tasks t
     JOIN public.datasets d ON ((d.id = t.dataset_id)))
     JOIN public.evaluations e ON (((e.task_id = t.id) AND (NOT e.superseded))))
     JOIN public.settings s ON ((s.id = e.setting_id)))
     JOIN public.scores v ON (((v.task_id = e.task_id) AND (v.setting_id = e.setting_id))))
  WHERE (v.cv IS NOT NULL)
UNION ALL
 SELECT t.id AS task_id,
    d.name AS dataset,
    d.family,
    d.role,
    t.classifier,
    t.seed,
    t.variant,
    t.n_calibration,
    s.calibrator,
    s.params,
    'test'::text AS split,
    v.metric,
    v.test AS value,
    t.n_classes,
    d.modality,
    d.content_hash
   FROM ((((public.tasks t
     JOIN public.datasets d ON ((d.id = t.dataset_id)))
     JOIN public.evaluations e ON (((e.task_id = t.id) AND (NOT e.superseded))))
     JOIN public.settings s ON ((s.id = e.setting_id)))
     JOIN public.scores v ON (((v.task_id = e.task_id) AND (v.setting_id = e.setting_id))))
  WHERE (v.test IS NOT NULL);
CREATE SEQUENCE public.settings_id_seq
    AS integer
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1;
ALTER SEQUENCE public.settings_id_seq OWNED BY public.settings.id;
CREATE TABLE public.smartcal_version (
    version_num character varying(32) NOT NULL
);
CREATE TABLE public.studies (
    study_id integer NOT NULL,
    study_name character varying(512) NOT NULL
);
CREATE SEQUENCE public.studies_study_id_seq
    AS integer
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1;
ALTER SEQUENCE public.studies_study_id_seq OWNED BY public.studies.study_id;
CREATE TABLE public.study_directions (
    study_direction_id integer NOT NULL,
    direction public.studydirection NOT NULL,
    study_id integer NOT NULL,
    objective integer NOT NULL
);
CREATE SEQUENCE public.study_directions_study_direction_id_seq
    AS integer
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1;
ALTER SEQUENCE public.study_directions_study_direction_id_seq OWNED BY public.study_directions.study_direction_id;
CREATE TABLE public.study_system_attributes (
    study_system_attribute_id integer NOT NULL,
    study_id integer,
    key character varying(512),
    value_json text
);
CREATE SEQUENCE public.study_system_attributes_study_system_attribute_id_seq
    AS integer
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1;
ALTER SEQUENCE public.study_system_attributes_study_system_attribute_id_seq OWNED BY public.study_system_attributes.study_system_attribute_id;
CREATE TABLE public.study_user_attributes (
    study_user_attribute_id integer NOT NULL,
    study_id integer,
    key character varying(512),
    value_json text
);
CREATE SEQUENCE public.study_user_attributes_study_user_attribute_id_seq
    AS integer
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1;
ALTER SEQUENCE public.study_user_attributes_study_user_attribute_id_seq OWNED BY public.study_user_attributes.study_user_attribute_id;
CREATE SEQUENCE public.tasks_id_seq
    AS integer
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1;
ALTER SEQUENCE public.tasks_id_seq OWNED BY public.tasks.id;
CREATE TABLE public.trial_heartbeats (
    trial_heartbeat_id integer NOT NULL,
    trial_id integer NOT NULL,
    heartbeat timestamp without time zone NOT NULL
);
CREATE SEQUENCE public.trial_heartbeats_trial_heartbeat_id_seq
    AS integer
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1;
ALTER SEQUENCE public.trial_heartbeats_trial_heartbeat_id_seq OWNED BY public.trial_heartbeats.trial_heartbeat_id;
CREATE TABLE public.trial_intermediate_values (
    trial_intermediate_value_id integer NOT NULL,
    trial_id integer NOT NULL,
    step integer NOT NULL,
    intermediate_value double precision,
    intermediate_value_type public.trialintermediatevaluetype NOT NULL
);
CREATE SEQUENCE public.trial_intermediate_values_trial_intermediate_value_id_seq
    AS integer
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1;
ALTER SEQUENCE public.trial_intermediate_values_trial_intermediate_value_id_seq OWNED BY public.trial_intermediate_values.trial_intermediate_value_id;
CREATE TABLE public.trial_params (
    param_id integer NOT NULL,
    trial_id integer,
    param_name character varying(512),
    param_value double precision,
    distribution_json text
);
CREATE SEQUENCE public.trial_params_param_id_seq
    AS integer
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1;
ALTER SEQUENCE public.trial_params_param_id_seq OWNED BY public.trial_params.param_id;
CREATE TABLE public.trial_system_attributes (
    trial_system_attribute_id integer NOT NULL,
    trial_id integer,
    key character varying(512),
    value_json text
);
CREATE SEQUENCE public.trial_system_attributes_trial_system_attribute_id_seq
    AS integer
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1;
ALTER SEQUENCE public.trial_system_attributes_trial_system_attribute_id_seq OWNED BY public.trial_system_attributes.trial_system_attribute_id;
CREATE TABLE public.trial_user_attributes (
    trial_user_attribute_id integer NOT NULL,
    trial_id integer,
    key character varying(512),
    value_json text
);
CREATE SEQUENCE public.trial_user_attributes_trial_user_attribute_id_seq
    AS integer
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1;
ALTER SEQUENCE public.trial_user_attributes_trial_user_attribute_id_seq OWNED BY public.trial_user_attributes.trial_user_attribute_id;
CREATE TABLE public.trial_values (
    trial_value_id integer NOT NULL,
    trial_id integer NOT NULL,
    objective integer NOT NULL,
    value double precision,
    value_type public.trialvaluetype NOT NULL
);
CREATE SEQUENCE public.trial_values_trial_value_id_seq
    AS integer
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1;
ALTER SEQUENCE public.trial_values_trial_value_id_seq OWNED BY public.trial_values.trial_value_id;
CREATE TABLE public.trials (
    trial_id integer NOT NULL,
    number integer,
    study_id integer,
    state public.trialstate NOT NULL,
    datetime_start timestamp without time zone,
    datetime_complete timestamp without time zone
);
CREATE SEQUENCE public.trials_trial_id_seq
    AS integer
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1;
ALTER SEQUENCE public.trials_trial_id_seq OWNED BY public.trials.trial_id;
CREATE TABLE public.version_info (
    version_info_id integer NOT NULL,
    schema_version integer,
    library_version character varying(256),
    CONSTRAINT version_info_version_info_id_check CHECK ((version_info_id = 1))
);
CREATE VIEW public.winners AS
 SELECT t.id AS task_id,
    d.name AS dataset,
    d.family,
    d.role,
    t.classifier,
    t.seed,
    t.variant,
    t.n_calibration,
    w.metric,
    s.calibrator,
    s.params,
    v.test AS value,
    v.cv AS cv_value,
    t.n_classes,
    d.modality,
    d.content_hash
   FROM ((((public.tasks t
     JOIN public.datasets d ON ((d.id = t.dataset_id)))
     JOIN public.standings w ON (((w.task_id = t.id) AND w.won)))
     JOIN public.settings s ON ((s.id = w.setting_id)))
     JOIN public.scores v ON (((v.task_id = w.task_id) AND (v.setting_id = w.setting_id) AND (v.metric = w.metric))));
ALTER TABLE ONLY public.datasets ALTER COLUMN id SET DEFAULT nextval('public.datasets_id_seq'::regclass);
ALTER TABLE ONLY public.meta_models ALTER COLUMN version SET DEFAULT nextval('public.meta_models_version_seq'::regclass);
ALTER TABLE ONLY public.settings ALTER COLUMN id SET DEFAULT nextval('public.settings_id_seq'::regclass);
ALTER TABLE ONLY public.studies ALTER COLUMN study_id SET DEFAULT nextval('public.studies_study_id_seq'::regclass);
ALTER TABLE ONLY public.study_directions ALTER COLUMN study_direction_id SET DEFAULT nextval('public.study_directions_study_direction_id_seq'::regclass);
ALTER TABLE ONLY public.study_system_attributes ALTER COLUMN study_system_attribute_id SET DEFAULT nextval('public.study_system_attributes_study_system_attribute_id_seq'::regclass);
ALTER TABLE ONLY public.study_user_attributes ALTER COLUMN study_user_attribute_id SET DEFAULT nextval('public.study_user_attributes_study_user_attribute_id_seq'::regclass);
ALTER TABLE ONLY public.tasks ALTER COLUMN id SET DEFAULT nextval('public.tasks_id_seq'::regclass);
ALTER TABLE ONLY public.trial_heartbeats ALTER COLUMN trial_heartbeat_id SET DEFAULT nextval('public.trial_heartbeats_trial_heartbeat_id_seq'::regclass);
ALTER TABLE ONLY public.trial_intermediate_values ALTER COLUMN trial_intermediate_value_id SET DEFAULT nextval('public.trial_intermediate_values_trial_intermediate_value_id_seq'::regclass);
ALTER TABLE ONLY public.trial_params ALTER COLUMN param_id SET DEFAULT nextval('public.trial_params_param_id_seq'::regclass);
ALTER TABLE ONLY public.trial_system_attributes ALTER COLUMN trial_system_attribute_id SET DEFAULT nextval('public.trial_system_attributes_trial_system_attribute_id_seq'::regclass);
ALTER TABLE ONLY public.trial_user_attributes ALTER COLUMN trial_user_attribute_id SET DEFAULT nextval('public.trial_user_attributes_trial_user_attribute_id_seq'::regclass);
ALTER TABLE ONLY public.trial_values ALTER COLUMN trial_value_id SET DEFAULT nextval('public.trial_values_trial_value_id_seq'::regclass);
ALTER TABLE ONLY public.trials ALTER COLUMN trial_id SET DEFAULT nextval('public.trials_trial_id_seq'::regclass);
INSERT INTO public.alembic_version VALUES ('v3.2.0.a');
INSERT INTO public.builds VALUES ('c2e542dc8a2d', '2026-12-26 07:16:36.656029+00', '2026-12-26 07:16:36.797453+00', 'finished', '{"seeds": [0]}', '{"python": "3.11"}');
INSERT INTO public.builds VALUES ('ba9e111e4f53', '2026-12-26 07:16:36.807728+00', NULL, 'running', '{"seeds": [1]}', '{}');
INSERT INTO public.datasets VALUES (1, 'iris', 'hash of iris', 'iris', 'benchmark', NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL);
INSERT INTO public.datasets VALUES (2, 'wine', 'hash of wine', 'wine', 'knowledge', NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL);
INSERT INTO public.evaluations VALUES (1, 1, 'ok', false, NULL, NULL, NULL, NULL);
INSERT INTO public.evaluations VALUES (2, 2, 'ok', false, NULL, 1.5, 'a', 'c2e542dc8a2d');
INSERT INTO public.evaluations VALUES (2, 1, 'ok', true, NULL, NULL, NULL, 'c2e542dc8a2d');
INSERT INTO public.evaluations VALUES (2, 3, 'ok', false, NULL, NULL, NULL, 'c2e542dc8a2d');
INSERT INTO public.evaluations VALUES (2, 4, 'failed', false, 'diverged', NULL, NULL, 'c2e542dc8a2d');
INSERT INTO public.features VALUES (2, 'entropy', 0.5);
INSERT INTO public.jobs VALUES ('53f214cbf9ba4b60b5d4476a79df74c4', 'tune', 'done', 1, '2026-12-26 07:16:36.866147+00', '2026-12-26 07:16:36.9182+00', NULL, '{"best": "beta"}', '{"a": "calibrator"}', NULL);
INSERT INTO public.jobs VALUES ('cf5f72086a114e1c9025bc03415802ea', 'tune', 'queued', 0, '2026-12-26 07:16:37.827123+00', NULL, NULL, NULL, NULL, '\x7365636f6e642075706c6f6164');
INSERT INTO public.meta_models VALUES (1, '2026-12-26 07:16:36.820303+00', true, '{"regret": 1}', '{"weights": [1]}');
INSERT INTO public.meta_models VALUES (2, '2026-12-26 07:16:36.845002+00', false, '{"regret": 2}', '{"weights": [2]}');
INSERT INTO public.predictions VALUES (2, '\x504b03042d00000008000000210071fb39abffffffffffffffff05001400792e6e707901001000900000000000000048000000000000009bec17ea1b10c9c850c650ad9e925a9c5ca46ea5a06e9369a1aea3a09e965f54529498179f5f94920a12774bcc294e058a17672416a402f91a463a9a3a0ab50a14002e4606540000504b01022d032d00000008000000210071fb39ab4800000090000000050000000000000000000000800100000000792e6e7079504b05060000000001000100330000007f0000000000');
INSERT INTO public.scores VALUES (1, 1, 'brier', 0.3, 0.4);
INSERT INTO public.scores VALUES (2, 2, 'brier', 0.1, 0.2);
INSERT INTO public.scores VALUES (2, 1, 'brier', 0.01, 0.01);
INSERT INTO public.scores VALUES (2, 3, 'brier', 0.2, 0.3);
INSERT INTO public.scores VALUES (2, 3, 'log_loss', 0.6, NULL);
INSERT INTO public.settings VALUES (1, 'beta', 1, '{}');
INSERT INTO public.settings VALUES (2, 'beta', 2, '{}');
INSERT INTO public.settings VALUES (3, 'identity', 1, '{}');
INSERT INTO public.settings VALUES (4, 'platt', 1, '{}');
INSERT INTO public.smartcal_version VALUES ('0002');
INSERT INTO public.standings VALUES (1, 1, 'brier', true, 1);
INSERT INTO public.standings VALUES (2, 2, 'brier', true, 1);
INSERT INTO public.standings VALUES (2, 3, 'brier', false, 2);
INSERT INTO public.standings VALUES (2, 3, 'log_loss', true, 1);
INSERT INTO public.studies VALUES (1, '53f214cbf9ba4b60b5d4476a79df74c4');
INSERT INTO public.study_directions VALUES (1, 'MINIMIZE', 1, 0);
INSERT INTO public.tasks VALUES (1, 1, 'forest', 0, 'clean', 100, 3, 50, NULL, NULL, NULL, NULL, NULL);
INSERT INTO public.tasks VALUES (2, 2, 'forest', 0, 'clean', 100, 3, 50, NULL, NULL, 'a', NULL, 'c2e542dc8a2d');
INSERT INTO public.tasks VALUES (3, 2, 'svm', 0, 'clean', 100, 3, 50, 'out of memory', NULL, NULL, NULL, 'c2e542dc8a2d');
INSERT INTO public.trial_values VALUES (1, 1, 0, 0.25, 'FINITE');
INSERT INTO public.trials VALUES (1, 0, 1, 'COMPLETE', '2026-12-26 07:16:36.931126', '2026-12-26 07:16:36.931126');
INSERT INTO public.version_info VALUES (1, 12, '5.1.0');
SELECT pg_catalog.setval('public.datasets_id_seq', 2, true);
SELECT pg_catalog.setval('public.meta_models_version_seq', 1, false);
SELECT pg_catalog.setval('public.settings_id_seq', 4, true);
SELECT pg_catalog.setval('public.studies_study_id_seq', 1, true);
SELECT pg_catalog.setval('public.study_directions_study_direction_id_seq', 1, true);
SELECT pg_catalog.setval('public.study_system_attributes_study_system_attribute_id_seq', 1, false);
SELECT pg_catalog.setval('public.study_user_attributes_study_user_attribute_id_seq', 1, false);
SELECT pg_catalog.setval('public.tasks_id_seq', 3, true);
SELECT pg_catalog.setval('public.trial_heartbeats_trial_heartbeat_id_seq', 1, false);
SELECT pg_catalog.setval('public.trial_intermediate_values_trial_intermediate_value_id_seq', 1, false);
SELECT pg_catalog.setval('public.trial_params_param_id_seq', 1, false);
SELECT pg_catalog.setval('public.trial_system_attributes_trial_system_attribute_id_seq', 1, false);
SELECT pg_catalog.setval('public.trial_user_attributes_trial_user_attribute_id_seq', 1, false);
SELECT pg_catalog.setval('public.trial_values_trial_value_id_seq', 1, true);
SELECT pg_catalog.setval('public.trials_trial_id_seq', 1, true);
ALTER TABLE ONLY public.alembic_version
    ADD CONSTRAINT alembic_version_pkc PRIMARY KEY (version_num);
ALTER TABLE ONLY public.builds
    ADD CONSTRAINT builds_pkey PRIMARY KEY (id);
ALTER TABLE ONLY public.datasets
    ADD CONSTRAINT datasets_key UNIQUE (name, content_hash);
ALTER TABLE ONLY public.datasets
    ADD CONSTRAINT datasets_pkey PRIMARY KEY (id);
ALTER TABLE ONLY public.evaluations
    ADD CONSTRAINT evaluations_pkey PRIMARY KEY (task_id, setting_id);
ALTER TABLE ONLY public.features
    ADD CONSTRAINT features_pkey PRIMARY KEY (task_id, feature);
ALTER TABLE ONLY public.jobs
    ADD CONSTRAINT jobs_pkey PRIMARY KEY (id);
ALTER TABLE ONLY public.meta_models
    ADD CONSTRAINT meta_models_pkey PRIMARY KEY (version);
ALTER TABLE ONLY public.predictions
    ADD CONSTRAINT predictions_pkey PRIMARY KEY (task_id);
ALTER TABLE ONLY public.scores
    ADD CONSTRAINT scores_pkey PRIMARY KEY (task_id, setting_id, metric);
ALTER TABLE ONLY public.settings
    ADD CONSTRAINT settings_key UNIQUE (calibrator, version, params);
ALTER TABLE ONLY public.settings
    ADD CONSTRAINT settings_pkey PRIMARY KEY (id);
ALTER TABLE ONLY public.smartcal_version
    ADD CONSTRAINT smartcal_version_pkc PRIMARY KEY (version_num);
ALTER TABLE ONLY public.standings
    ADD CONSTRAINT standings_pkey PRIMARY KEY (task_id, setting_id, metric);
ALTER TABLE ONLY public.studies
    ADD CONSTRAINT studies_pkey PRIMARY KEY (study_id);
ALTER TABLE ONLY public.study_directions
    ADD CONSTRAINT study_directions_pkey PRIMARY KEY (study_direction_id);
ALTER TABLE ONLY public.study_directions
    ADD CONSTRAINT study_directions_study_id_objective_key UNIQUE (study_id, objective);
ALTER TABLE ONLY public.study_system_attributes
    ADD CONSTRAINT study_system_attributes_pkey PRIMARY KEY (study_system_attribute_id);
ALTER TABLE ONLY public.study_system_attributes
    ADD CONSTRAINT study_system_attributes_study_id_key_key UNIQUE (study_id, key);
ALTER TABLE ONLY public.study_user_attributes
    ADD CONSTRAINT study_user_attributes_pkey PRIMARY KEY (study_user_attribute_id);
ALTER TABLE ONLY public.study_user_attributes
    ADD CONSTRAINT study_user_attributes_study_id_key_key UNIQUE (study_id, key);
ALTER TABLE ONLY public.tasks
    ADD CONSTRAINT tasks_key UNIQUE (dataset_id, classifier, seed, variant, n_calibration);
ALTER TABLE ONLY public.tasks
    ADD CONSTRAINT tasks_pkey PRIMARY KEY (id);
ALTER TABLE ONLY public.trial_heartbeats
    ADD CONSTRAINT trial_heartbeats_pkey PRIMARY KEY (trial_heartbeat_id);
ALTER TABLE ONLY public.trial_heartbeats
    ADD CONSTRAINT trial_heartbeats_trial_id_key UNIQUE (trial_id);
ALTER TABLE ONLY public.trial_intermediate_values
    ADD CONSTRAINT trial_intermediate_values_pkey PRIMARY KEY (trial_intermediate_value_id);
ALTER TABLE ONLY public.trial_intermediate_values
    ADD CONSTRAINT trial_intermediate_values_trial_id_step_key UNIQUE (trial_id, step);
ALTER TABLE ONLY public.trial_params
    ADD CONSTRAINT trial_params_pkey PRIMARY KEY (param_id);
ALTER TABLE ONLY public.trial_params
    ADD CONSTRAINT trial_params_trial_id_param_name_key UNIQUE (trial_id, param_name);
ALTER TABLE ONLY public.trial_system_attributes
    ADD CONSTRAINT trial_system_attributes_pkey PRIMARY KEY (trial_system_attribute_id);
ALTER TABLE ONLY public.trial_system_attributes
    ADD CONSTRAINT trial_system_attributes_trial_id_key_key UNIQUE (trial_id, key);
ALTER TABLE ONLY public.trial_user_attributes
    ADD CONSTRAINT trial_user_attributes_pkey PRIMARY KEY (trial_user_attribute_id);
ALTER TABLE ONLY public.trial_user_attributes
    ADD CONSTRAINT trial_user_attributes_trial_id_key_key UNIQUE (trial_id, key);
ALTER TABLE ONLY public.trial_values
    ADD CONSTRAINT trial_values_pkey PRIMARY KEY (trial_value_id);
ALTER TABLE ONLY public.trial_values
    ADD CONSTRAINT trial_values_trial_id_objective_key UNIQUE (trial_id, objective);
ALTER TABLE ONLY public.trials
    ADD CONSTRAINT trials_pkey PRIMARY KEY (trial_id);
ALTER TABLE ONLY public.version_info
    ADD CONSTRAINT version_info_pkey PRIMARY KEY (version_info_id);
CREATE UNIQUE INDEX ix_studies_study_name ON public.studies USING btree (study_name);
CREATE INDEX ix_trials_study_id ON public.trials USING btree (study_id);
CREATE INDEX jobs_by_status ON public.jobs USING btree (status, created_at);
ALTER TABLE ONLY public.predictions
    ADD CONSTRAINT predictions_task_id_fkey FOREIGN KEY (task_id) REFERENCES public.tasks(id);
ALTER TABLE ONLY public.study_directions
    ADD CONSTRAINT study_directions_study_id_fkey FOREIGN KEY (study_id) REFERENCES public.studies(study_id);
ALTER TABLE ONLY public.study_system_attributes
    ADD CONSTRAINT study_system_attributes_study_id_fkey FOREIGN KEY (study_id) REFERENCES public.studies(study_id);
ALTER TABLE ONLY public.study_user_attributes
    ADD CONSTRAINT study_user_attributes_study_id_fkey FOREIGN KEY (study_id) REFERENCES public.studies(study_id);
ALTER TABLE ONLY public.tasks
    ADD CONSTRAINT tasks_build_fkey FOREIGN KEY (build) REFERENCES public.builds(id);
ALTER TABLE ONLY public.tasks
    ADD CONSTRAINT tasks_dataset_id_fkey FOREIGN KEY (dataset_id) REFERENCES public.datasets(id);
ALTER TABLE ONLY public.trial_heartbeats
    ADD CONSTRAINT trial_heartbeats_trial_id_fkey FOREIGN KEY (trial_id) REFERENCES public.trials(trial_id);
ALTER TABLE ONLY public.trial_intermediate_values
    ADD CONSTRAINT trial_intermediate_values_trial_id_fkey FOREIGN KEY (trial_id) REFERENCES public.trials(trial_id);
ALTER TABLE ONLY public.trial_params
    ADD CONSTRAINT trial_params_trial_id_fkey FOREIGN KEY (trial_id) REFERENCES public.trials(trial_id);
ALTER TABLE ONLY public.trial_system_attributes
    ADD CONSTRAINT trial_system_attributes_trial_id_fkey FOREIGN KEY (trial_id) REFERENCES public.trials(trial_id);
ALTER TABLE ONLY public.trial_user_attributes
    ADD CONSTRAINT trial_user_attributes_trial_id_fkey FOREIGN KEY (trial_id) REFERENCES public.trials(trial_id);
ALTER TABLE ONLY public.trial_values
    ADD CONSTRAINT trial_values_trial_id_fkey FOREIGN KEY (trial_id) REFERENCES public.trials(trial_id);
ALTER TABLE ONLY public.trials
    ADD CONSTRAINT trials_study_id_fkey FOREIGN KEY (study_id) REFERENCES public.studies(study_id);
