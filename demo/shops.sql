-- Two shops share one help centre. Each is a role, and a policy keeps them apart.
CREATE EXTENSION pgcontext_rerank CASCADE;
CREATE ROLE bikes;
CREATE ROLE books;

CREATE TABLE articles (
    id    bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    shop  text NOT NULL,
    title text NOT NULL,
    body  text NOT NULL
);
ALTER TABLE articles ENABLE ROW LEVEL SECURITY;
CREATE POLICY own_shop ON articles USING (shop = current_user);
GRANT SELECT ON articles TO bikes, books;

INSERT INTO articles (shop, title, body) VALUES
    ('bikes', 'Back racks', 'A long back rack takes two panniers. Get the long bolts too, as the back stays are thick.'),
    ('bikes', 'Long rides', 'Take water and money on a long ride, and plan how you will get back.'),
    ('bikes', 'Refunds', 'We return your money to your card within five working days of receiving the bike.'),
    ('bikes', 'Saving money', 'Get a yearly service and save money: a clean chain lasts twice as long.'),
    ('bikes', 'Cancelled orders', 'If you cancel before we ship, the money is released the same day.'),
    ('bikes', 'Opening hours', 'The workshop is open from nine to six, and closed on Sundays.'),
    ('books', 'Back in stock', 'Get a message when a long sold-out title is back. Reprints take a while.'),
    ('books', 'Books about money', 'Our long list of guides will help you get more from your money.'),
    ('books', 'Returns', 'Post the book to us, and your money is refunded in about two weeks.'),
    ('books', 'Gift wrapping', 'Wrapping is free, and takes no extra time.');
