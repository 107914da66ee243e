//! Tokens and expressions as Databricks reads them, within limits that keep the stack safe.

use sqlparser::ast;
use sqlparser::dialect::Dialect;
use sqlparser::keywords::Keyword;
use sqlparser::parser::{Parser, ParserError};
use sqlparser::tokenizer::{Location, Token, TokenWithSpan, Tokenizer, Whitespace};

use super::metered::Metered;
use crate::error::{Error, Result};

const MAX_BYTES: usize = 16 << 20;

/// Each operator may add a level to the syntax tree, and dropping the tree recurses through them all.
const MAX_OPERATORS: usize = 200_000;

/// Generated SQL often brackets every term of a long OR.
const MAX_BRACKET_DEPTH: usize = 10_000;

/// Reserved, not used, unless a tree is that deep.
const STACK_BYTES: usize = 256 << 20;

/// The keywords of expressions. Every other word is a name, so that `date`, `floor` or `user` need no backticks.
const KEYWORDS: &[Keyword] = {
    use Keyword::*;
    &[AND, OR, NOT, IN, IS, NULL, TRUE, FALSE, BETWEEN, LIKE, ILIKE, RLIKE, REGEXP, CASE, SELECT, DISTINCT]
};

/// Words that are keywords only in front of a bracket.
const CALL_KEYWORDS: &[Keyword] = {
    use Keyword::*;
    &[CAST, TRY_CAST, EXTRACT, SUBSTRING, SUBSTR, EXISTS]
};

/// Words that the parser would give a syntax of their own at the start of an expression.
const PLAIN_NAMES: &[Keyword] = {
    use Keyword::*;
    &[
        FLOOR,
        CEIL,
        TRIM,
        POSITION,
        OVERLAY,
        CONVERT,
        TRY_CONVERT,
        SAFE_CAST,
        STRUCT,
        ARRAY,
        MAP,
        MATCH,
        PRIOR,
        LAMBDA,
        USER,
        CURRENT_USER,
        SESSION_USER,
        CURRENT_CATALOG,
        CURRENT_DATE,
        CURRENT_TIME,
        CURRENT_TIMESTAMP,
        LOCALTIME,
        LOCALTIMESTAMP,
        ANY,
        ALL,
        SOME,
        WITH,
        TABLE,
        VALUES,
    ]
};

#[derive(Debug)]
struct Databricks;

impl Dialect for Databricks {
    fn is_delimited_identifier_start(&self, character: char) -> bool {
        character == '`'
    }

    fn is_identifier_start(&self, character: char) -> bool {
        character.is_alphabetic() || character == '_'
    }

    fn is_identifier_part(&self, character: char) -> bool {
        character.is_alphanumeric() || character == '_'
    }

    fn supports_string_literal_backslash_escape(&self) -> bool {
        true
    }

    fn supports_nested_comments(&self) -> bool {
        true
    }

    fn supports_bang_not_operator(&self) -> bool {
        true
    }

    fn supports_lambda_functions(&self) -> bool {
        true
    }

    /// Otherwise a failed parse is retried with the keyword as a name, at every level of nesting.
    fn is_reserved_for_identifier(&self, _: Keyword) -> bool {
        true
    }
}

/// Text as an editor saved it, without the byte-order mark.
pub fn without_mark(text: &str) -> &str {
    text.strip_prefix('\u{feff}').unwrap_or(text)
}

/// The tokens of `text`, without spaces and comments, and with quotes resolved.
pub fn tokens(text: &str) -> Result<Vec<TokenWithSpan>> {
    if text.len() > MAX_BYTES {
        return Err(Error::invalid(format!("the SQL text is longer than {} MiB; split it", MAX_BYTES >> 20)));
    }
    let tokens = Tokenizer::new(&Databricks, text).with_unescape(false).tokenize_with_location();
    let mut tokens = tokens.map_err(|error| point_at(text, error.location, Error::invalid(error.message)))?;
    for TokenWithSpan { token, span } in &mut tokens {
        match token {
            // The tokenizer ends a comment only at a line feed, so the lines after this one would be dropped.
            Token::Whitespace(Whitespace::SingleLineComment { comment, .. }) if comment.trim_end().contains('\r') => {
                let error = Error::invalid("this comment's line ends in CR alone; save the text with LF or CRLF");
                return Err(point_at(text, span.start, error));
            }
            Token::SingleQuotedString(quoted) => *token = Token::SingleQuotedString(unescape(quoted, '\'')),
            Token::DoubleQuotedString(quoted) => *token = Token::SingleQuotedString(unescape(quoted, '"')),
            Token::Word(word) if word.quote_style.is_some() => word.value = word.value.replace("``", "`"),
            Token::Char('‘' | '’' | '“' | '”') => {
                return Err(point_at(text, span.start, Error::invalid("this is a typographic quote; use a plain '")));
            }
            _ => {}
        }
    }
    tokens.retain(|token| !matches!(token.token, Token::Whitespace(_)));
    Ok(tokens)
}

/// Spark's escapes. `\%` and `\_` keep their backslash, for LIKE.
fn unescape(quoted: &str, quote: char) -> String {
    let mut text = String::new();
    let mut rest = quoted.chars();
    while let Some(character) = rest.next() {
        if character == quote {
            text.extend(rest.next());
        } else if character != '\\' {
            text.push(character);
        } else if let Some((coded, after)) = code_point(rest.as_str()) {
            text.push(coded);
            rest = after.chars();
        } else {
            match rest.next() {
                Some('0') => text.push('\0'),
                Some('b') => text.push('\u{8}'),
                Some('n') => text.push('\n'),
                Some('r') => text.push('\r'),
                Some('t') => text.push('\t'),
                Some('Z') => text.push('\u{1a}'),
                Some(wildcard @ ('%' | '_')) => text.extend(['\\', wildcard]),
                other => text.extend(other),
            }
        }
    }
    text
}

/// Reads `101`, `u00e9`, `U0001F600` or a surrogate pair, and gives the text after it.
fn code_point(text: &str) -> Option<(char, &str)> {
    fn hex<'a>(text: &'a str, marker: &str, length: usize) -> Option<(u32, &'a str)> {
        let (digits, rest) = text.strip_prefix(marker)?.split_at_checked(length)?;
        Some((u32::from_str_radix(digits, 16).ok()?, rest))
    }
    let octal = || {
        if !text.starts_with(['0', '1']) {
            return None;
        }
        let (digits, rest) = text.split_at_checked(3)?;
        Some((u32::from_str_radix(digits, 8).ok()?, rest))
    };
    let (code, rest) = hex(text, "u", 4).or_else(|| hex(text, "U", 8)).or_else(octal)?;
    char::from_u32(code).map(|character| (character, rest)).or_else(|| {
        let (low, rest) = hex(rest, "\\u", 4)?;
        Some((char::decode_utf16([code as u16, low as u16]).next()?.ok()?, rest))
    })
}

/// Parses a whole text as one expression and hands it, with the text that its spans refer to, to
/// `consume`. Both run on a stack with room for the deepest tree that the limits allow.
pub(crate) fn with_expression<T: Send>(
    text: &str,
    consume: impl FnOnce(&ast::Expr, &str) -> Result<T> + Send,
) -> Result<T> {
    let text = without_mark(text);
    with_parsed(text, tokens(text)?, |ast| consume(ast, text))
}

/// Parses tokens of `text` as one expression, and lends it to `consume` on a stack that is large enough to walk it.
pub fn with_parsed<T: Send>(
    text: &str,
    mut tokens: Vec<TokenWithSpan>,
    consume: impl FnOnce(&ast::Expr) -> Result<T> + Send,
) -> Result<T> {
    check_size(&tokens)?;
    demote_keywords(&mut tokens);
    let end = tokens.last().ok_or_else(|| Error::invalid("the predicate is empty; write one such as id = 1"))?.span.end;
    on_large_stack(move || {
        let dialect = Metered::new(&Databricks);
        let parser = Parser::new(&dialect).with_recursion_limit(MAX_BRACKET_DEPTH + 200);
        let mut parser = parser.with_tokens_with_locations(tokens);
        let whole = parser.parse_expr().and_then(|ast| match parser.peek_token() {
            rest if rest.token == Token::EOF => Ok(ast),
            rest => parser.expected("an operator or the end of the predicate", rest),
        });
        consume(&whole.map_err(|error| syntax_error(text, end, error))?)
    })
}

/// Runs `parse` with room for the deepest tree that [`check_size`] allows.
pub fn on_large_stack<T: Send>(parse: impl FnOnce() -> Result<T> + Send) -> Result<T> {
    std::thread::scope(|scope| {
        let thread = std::thread::Builder::new().stack_size(STACK_BYTES).spawn_scoped(scope, parse)?;
        thread.join().unwrap_or_else(|_| Err(Error::internal("the SQL parser failed")))
    })
}

/// The operands of a run of one operator, from left to right.
pub fn chain<'a>(ast: &'a ast::Expr, operator: &ast::BinaryOperator) -> Vec<&'a ast::Expr> {
    let mut operands = Vec::new();
    let mut pending = vec![ast];
    while let Some(next) = pending.pop() {
        match unbracketed(next) {
            ast::Expr::BinaryOp { left, op, right } if op == operator => pending.extend([&**right, &**left]),
            operand => operands.push(operand),
        }
    }
    operands
}

/// The expression inside any number of brackets.
pub fn unbracketed(mut ast: &ast::Expr) -> &ast::Expr {
    while let ast::Expr::Nested(inner) = ast {
        ast = inner;
    }
    ast
}

/// Fails if the tokens would make a tree too deep to parse or to drop.
pub fn check_size(tokens: &[TokenWithSpan]) -> Result<()> {
    let mut operators = 0;
    let mut depth = 0usize;
    for pair in tokens.windows(2) {
        match (&pair[0].token, &pair[1].token) {
            (_, Token::LParen) => depth += 1,
            (_, Token::RParen) => depth = depth.saturating_sub(1),
            (_, Token::Comma | Token::Number(..) | Token::SingleQuotedString(_)) | (Token::Comma, _) => {}
            (_, Token::Word(word)) if !KEYWORDS.contains(&word.keyword) => {}
            _ => operators += 1,
        }
        if depth > MAX_BRACKET_DEPTH {
            return Err(too_deep());
        }
    }
    if operators > MAX_OPERATORS {
        return Err(Error::invalid(format!(
            "the predicate has more than {MAX_OPERATORS} operators; use IN for long lists"
        )));
    }
    Ok(())
}

fn too_deep() -> Error {
    Error::invalid(format!("the predicate nests more than {MAX_BRACKET_DEPTH} levels deep; flatten it"))
}

fn demote_keywords(tokens: &mut [TokenWithSpan]) {
    for place in 0..tokens.len() {
        let next = tokens.get(place + 1).map(|next| &next.token);
        let before_bracket = next == Some(&Token::LParen);
        let before_amount = matches!(next, Some(Token::Number(..) | Token::SingleQuotedString(_) | Token::Minus));
        if let Token::Word(word) = &mut tokens[place].token
            && (PLAIN_NAMES.contains(&word.keyword)
                || (CALL_KEYWORDS.contains(&word.keyword) && !before_bracket)
                || (word.keyword == Keyword::INTERVAL && !before_amount))
        {
            word.keyword = Keyword::NoKeyword;
        }
    }
}

fn syntax_error(text: &str, end: Location, error: ParserError) -> Error {
    let (ParserError::ParserError(message) | ParserError::TokenizerError(message)) = error else { return too_deep() };
    // The parser gives the place only as text at the end of its message.
    let located = message.rsplit_once(" at Line: ").and_then(|(message, place)| {
        let (line, column) = place.split_once(", Column: ")?;
        Some((message, Location::new(line.parse().ok()?, column.parse().ok()?)))
    });
    let (message, place) = located.unwrap_or((&message, end));
    let message = if message.starts_with("No infix parser") { "this operator is not supported" } else { message };
    let message = message.replacen("Expected:", "expected", 1).replacen("found: EOF", "found the end", 1);
    point_at(text, place, Error::invalid(message.replacen("found:", "found", 1)))
}

/// Adds the place to an error, and the line with a mark under it.
pub fn point_at(text: &str, place: Location, error: Error) -> Error {
    const CONTEXT: usize = 40;
    let Some(line) = (place.line as usize).checked_sub(1).and_then(|line| text.lines().nth(line)) else { return error };
    let before = (place.column as usize).saturating_sub(1);
    let shown = line.chars().skip(before.saturating_sub(CONTEXT)).take(2 * CONTEXT);
    let shown: String = shown.map(|character| if character.is_control() { ' ' } else { character }).collect();
    let indent = " ".repeat(before.min(CONTEXT));
    Error::new(
        error.kind(),
        format!("{error}\n  at line {}, column {}:\n  {shown}\n  {indent}^", place.line, place.column),
    )
}

/// Reads a comma-separated list of dotted names, such as ``a, s.`b c` ``, into the parts of each.
pub fn column_names(list: &str) -> Result<Vec<Vec<String>>> {
    names_in(list, |character| character.is_ascii_alphanumeric())
}

/// The same for a list that is stored. Spark 4 takes letters of any script without backticks, which Spark 3 does not.
pub(crate) fn stored_column_names(list: &str) -> Result<Vec<Vec<String>>> {
    names_in(list, char::is_alphanumeric)
}

fn names_in(list: &str, is_plain: fn(char) -> bool) -> Result<Vec<Vec<String>>> {
    let wrong = |name: &str| {
        Error::invalid(format!(
            "'{name}' is not a column name; separate names by commas, and put `backticks` around one with special characters"
        ))
    };
    let part = |name: &str, part: &str| match part.trim().strip_prefix('`').and_then(|rest| rest.strip_suffix('`')) {
        Some(quoted) if !quoted.replace("``", "").contains('`') => Ok(quoted.replace("``", "`")),
        None if !part.trim().is_empty() && part.trim().chars().all(|c| is_plain(c) || c == '_') => {
            Ok(part.trim().to_owned())
        }
        _ => Err(wrong(name)),
    };
    split_names(list)
        .iter()
        .map(|name| split_outside(name, '.').into_iter().map(|piece| part(name, piece)).collect())
        .collect()
}

/// Splits a list of names at the commas that are outside backticks and brackets.
pub fn split_names(list: &str) -> Vec<String> {
    let names = if list.trim().is_empty() { Vec::new() } else { split_outside(list, ',') };
    names.into_iter().map(|name| name.trim().to_owned()).collect()
}

fn split_outside(text: &str, separator: char) -> Vec<&str> {
    let mut quoted = false;
    let mut depth = 0;
    let is_separator = |character: char| {
        match character {
            '`' => quoted = !quoted,
            '(' if !quoted => depth += 1,
            ')' if !quoted => depth -= 1,
            _ => {}
        }
        character == separator && !quoted && depth == 0
    };
    text.split(is_separator).collect()
}
