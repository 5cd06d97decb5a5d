CREATE TABLE IF NOT EXISTS journal (
    number INTEGER PRIMARY KEY AUTOINCREMENT,
    at REAL, actor TEXT, kind TEXT, patient TEXT,
    body BLOB -- encrypted
);
CREATE INDEX IF NOT EXISTS journal_by_patient ON journal (patient);
CREATE INDEX IF NOT EXISTS journal_by_kind ON journal (kind);
CREATE TABLE IF NOT EXISTS journal_id AS SELECT hex(randomblob(8)) AS id;

CREATE TABLE IF NOT EXISTS users (
    name TEXT PRIMARY KEY COLLATE NOCASE, role TEXT, password TEXT, disabled INTEGER DEFAULT 0
);
CREATE TABLE IF NOT EXISTS links (token TEXT PRIMARY KEY, user TEXT, expires_at REAL);
CREATE TABLE IF NOT EXISTS sessions (token TEXT PRIMARY KEY, user TEXT, began_at REAL, used_at REAL);
CREATE TABLE IF NOT EXISTS sign_in_attempts (who TEXT, at REAL);

CREATE TABLE IF NOT EXISTS audit (at REAL, actor TEXT, action TEXT, patient TEXT);
CREATE INDEX IF NOT EXISTS audit_by_patient ON audit (patient, at);
CREATE INDEX IF NOT EXISTS audit_by_actor ON audit (actor, at);

CREATE TABLE IF NOT EXISTS seen (
    user TEXT, patient TEXT, call_at INTEGER, PRIMARY KEY (user, patient)
);
-- A read marker contains a call's timestamp, so it is deleted with the patient's case.
CREATE TRIGGER IF NOT EXISTS seen_forgotten AFTER DELETE ON journal
BEGIN DELETE FROM seen WHERE patient = OLD.patient; END;
CREATE TRIGGER IF NOT EXISTS seen_erased AFTER INSERT ON journal WHEN NEW.kind = 'erasure'
BEGIN DELETE FROM seen WHERE patient = NEW.patient; END;
