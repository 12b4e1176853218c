SET password_encryption = 'md5';
CREATE ROLE app LOGIN PASSWORD 'lab-database-password';
CREATE TABLE orders (id serial PRIMARY KEY, total integer NOT NULL, shipped boolean DEFAULT false);
CREATE TABLE invoices (id serial PRIMARY KEY, total integer);
GRANT ALL ON ALL TABLES IN SCHEMA public TO app;
GRANT ALL ON ALL SEQUENCES IN SCHEMA public TO app;
