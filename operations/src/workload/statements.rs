//! Cutting a query history into statements, so that one that does not parse spoils no other.

use skipping_core::sql::{Metered, check_size};
use sqlparser::dialect::*;
use sqlparser::keywords::Keyword;
use sqlparser::parser::Parser;
use sqlparser::tokenizer::{Token, TokenWithSpan, Tokenizer};

use super::Statement;
use super::pushdown::{Read, bare_predicate, reads_of};

/// Each is tried in turn. The first takes the most syntax, but no backslash escapes.
const DIALECTS: [&dyn Dialect; 8] = [
    &GenericDialect,
    &SparkSqlDialect,
    &DatabricksDialect,
    &PostgreSqlDialect {},
    &SnowflakeDialect,
    &DuckDbDialect,
    &BigQueryDialect,
    &MsSqlDialect {},
];

/// A line that starts with one of these words, or follows one, carries on the line before.
const JOINING_WORDS: &[Keyword] = {
    use Keyword::*;
    &[
        AND, OR, FROM, WHERE, ON, JOIN, INNER, LEFT, RIGHT, FULL, CROSS, LATERAL, GROUP, ORDER, BY, HAVING, LIMIT,
        QUALIFY, UNION, ALL, AS, USING, WHEN, THEN, ELSE, IN,
    ]
};

/// Tokens take many times the room of their text, so a history without `;` is read this much at a time.
const MAX_PIECE_BYTES: usize = 1 << 20;

type Attempt = fn(&mut Parser) -> Option<Vec<Read>>;

pub(super) fn parse(text: &str) -> Vec<Statement> {
    let mut statements = Vec::new();
    let text = text.replace("\r\n", "\n").replace('\r', "\n");
    for (piece, line) in numbered(pieces(&text).into_iter().flat_map(|piece| blocks(piece, MAX_PIECE_BYTES)), 1) {
        // Text that cannot be cut into tokens may be many statements, of which one has a stray quote.
        statements.extend(in_best_dialect(piece, line).unwrap_or_else(|| {
            let alone = |(text, line): (&str, u64)| {
                let blank_lines = text.lines().take_while(|own| own.trim().is_empty()).count() as u64;
                in_best_dialect(text, line).unwrap_or(vec![Statement { line: line + blank_lines, reads: None }])
            };
            numbered(blocks(piece, 0).into_iter(), line).flat_map(alone).collect()
        }));
    }
    statements
}

/// Consecutive texts, each with the line on which it begins.
fn numbered<'a>(texts: impl Iterator<Item = &'a str>, first_line: u64) -> impl Iterator<Item = (&'a str, u64)> {
    texts
        .scan(first_line, |line, text| Some((text, std::mem::replace(line, *line + text.matches('\n').count() as u64))))
}

/// Cuts after each `bytes`, at a line that is indented no further than the first and does not carry on the one
/// before. So a query's WHERE never becomes a bare predicate, which would count for every table with such columns.
fn blocks(text: &str, bytes: usize) -> Vec<&str> {
    let mut blocks = Vec::new();
    let mut start = 0;
    let mut place = 0;
    let mut before = "";
    let mut margin = None;
    for line in text.split_inclusive('\n') {
        let words = line.trim();
        let indent = line.len() - line.trim_start().len();
        if !words.is_empty() && !words.starts_with("--") {
            if place - start > bytes && margin.is_some_and(|margin| indent <= margin) && !carries_on(before, words) {
                blocks.push(&text[start..place]);
                start = place;
                margin = None;
            }
            before = words;
            margin = margin.or(Some(indent));
        }
        place += line.len();
    }
    blocks.push(&text[start..]);
    blocks
}

/// [`begins_anew`] turned round, for text that has no tokens. The end of a line that is cut off says nothing.
fn carries_on(before: &str, line: &str) -> bool {
    let is_apart = |c: char| !c.is_alphanumeric() && c != '_';
    let joins = |word: Option<&str>| is_joining(&Token::make_keyword(word.unwrap_or("")));
    let is_whole = before.matches('\'').count().is_multiple_of(2);
    line.starts_with([',', ')'])
        || joins(line.split(is_apart).next())
        || is_whole && (before.ends_with([',', '(']) || joins(before.rsplit(is_apart).next()))
}

fn is_joining(token: &Token) -> bool {
    match token {
        Token::Word(word) => JOINING_WORDS.contains(&word.keyword),
        other => *other == Token::Comma,
    }
}

/// Cuts at each `;` outside quotes and comments. One that ends a line cuts inside quotes too, so that a
/// quote that is never closed does not swallow the statements after it.
fn pieces(text: &str) -> Vec<&str> {
    let mut pieces = Vec::new();
    let mut start = 0;
    let mut place = 0;
    let mut closer: Option<&[u8]> = None;
    while let Some(rest @ [first, after @ ..]) = text.as_bytes().get(place..) {
        let is_quoted = matches!(closer, Some(b"'" | b"\"" | b"`"));
        match (closer, rest) {
            (_, [b';', ..]) if closer.is_none() || is_quoted && after.starts_with(b"\n") => {
                pieces.push(&text[start..place]);
                start = place + 1;
                closer = None;
            }
            (Some(_), [b'\\', b'\'' | b'"' | b'\\', ..]) if is_quoted => place += 1,
            (Some(end), _) if rest.starts_with(end) => (place, closer) = (place + end.len() - 1, None),
            (None, [b'\'' | b'"' | b'`', ..]) => closer = Some(std::slice::from_ref(first)),
            (None, [b'-', b'-', ..]) => closer = Some(b"\n"),
            (None, [b'/', b'*', ..]) => (place, closer) = (place + 1, Some(&b"*/"[..])),
            _ => {}
        }
        place += 1;
    }
    pieces.push(&text[start..]);
    pieces
}

fn in_best_dialect(text: &str, first_line: u64) -> Option<Vec<Statement>> {
    let failures = |statements: &[Statement]| statements.iter().filter(|statement| statement.reads.is_none()).count();
    let mut best: Option<Vec<Statement>> = None;
    for statements in DIALECTS.into_iter().filter_map(|dialect| in_dialect(dialect, text, first_line)) {
        if failures(&statements) == 0 {
            return Some(statements);
        }
        best = best.filter(|best| failures(best) <= failures(&statements)).or(Some(statements));
    }
    best
}

/// Without a `;`, a statement or predicate ends with the line after which the parser cannot go on.
fn in_dialect(dialect: &'static dyn Dialect, text: &str, first_line: u64) -> Option<Vec<Statement>> {
    let mut tokens = Tokenizer::new(dialect, text).tokenize_with_location().ok()?;
    tokens.retain(|token| !matches!(token.token, Token::Whitespace(_)));
    check_size(&tokens).ok()?;
    let tokens = without_merge_stars(tokens);
    let count = tokens.len();
    let metered = Metered::new(dialect);
    let mut parser = Parser::new(&metered).with_tokens_with_locations(tokens);
    let is_border = |parser: &Parser, place: usize| {
        place >= count || begins_anew(parser.token_at(place - 1), parser.token_at(place))
    };
    let attempts: [Attempt; 2] = [
        |parser| Some(reads_of(&parser.parse_statement().ok()?)),
        |parser| {
            let _ = parser.parse_keyword(Keyword::WHERE);
            Some(vec![bare_predicate(&parser.parse_expr().ok()?)?])
        },
    ];
    let mut statements = Vec::new();
    while parser.index() < count {
        let start = parser.index();
        let reads = attempts.iter().find_map(|attempt| {
            move_to(&mut parser, start);
            metered.restart(start);
            let reads = attempt(&mut parser)?;
            let is_whole_statement = parser.index() > start && is_border(&parser, parser.index());
            is_whole_statement.then_some(reads)
        });
        if reads.is_none() {
            let column = |place: usize| parser.token_at(place).span.start.column;
            let next = (start + 1..count).find(|&place| is_border(&parser, place) && column(place) <= column(start));
            move_to(&mut parser, next.unwrap_or(count));
        }
        statements.push(Statement { line: first_line + parser.token_at(start).span.start.line - 1, reads });
    }
    Some(statements)
}

/// The parser lacks Spark's `UPDATE SET *` and `INSERT *`. What a MERGE writes is of no account here, so each
/// star becomes something that it does take.
fn without_merge_stars(tokens: Vec<TokenWithSpan>) -> Vec<TokenWithSpan> {
    let mut plain: Vec<TokenWithSpan> = Vec::with_capacity(tokens.len());
    for token in tokens {
        let before = plain.last().map(|last| &last.token);
        let after = |keyword| matches!(before, Some(Token::Word(word)) if word.keyword == keyword);
        let name = || Token::make_word("x", None);
        let stand_ins = match token.token {
            Token::Mul if after(Keyword::SET) => vec![name(), Token::Eq, name()],
            Token::Mul if after(Keyword::INSERT) => {
                vec![Token::make_keyword("VALUES"), Token::LParen, name(), Token::RParen]
            }
            _ => {
                plain.push(token);
                continue;
            }
        };
        plain.extend(stand_ins.into_iter().map(|stand_in| TokenWithSpan::new(stand_in, token.span)));
    }
    plain
}

fn begins_anew(before: &TokenWithSpan, token: &TokenWithSpan) -> bool {
    before.span.end.line < token.span.start.line
        && !(is_joining(&before.token)
            || is_joining(&token.token)
            || before.token == Token::LParen
            || token.token == Token::RParen)
}

fn move_to(parser: &mut Parser, place: usize) {
    while parser.index() > place {
        parser.prev_token();
    }
    while parser.index() < place {
        parser.advance_token();
    }
}
