//! The statements. Each builds the same options as the matching method of [`Table`](crate::Table).

use skipping_core::error::{Error, Result};
use skipping_core::properties::PREDICTIVE_OPTIMIZATION;
use skipping_core::property_change::PropertyChange;
use skipping_core::sql::{dotted, point_at, tokens, with_parsed, without_mark};
use sqlparser::tokenizer::{Location, Token, TokenWithSpan};

use crate::analyze::AnalyzeOptions;
use crate::optimize::OptimizeOptions;

/// One statement: a table, and what to do with it.
#[derive(Debug, Clone, PartialEq)]
pub struct Statement {
    /// The table as the statement names it.
    pub table: TableName,
    /// What [`Table::execute`](crate::api::Table::execute) is to do.
    pub action: Action,
}

/// How a statement names its table.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum TableName {
    /// `'path'`, or ``delta.`path` `` and ``iceberg.`path` ``.
    Path {
        /// The format that the statement asks for, in lower case.
        format: Option<String>,
        /// A folder or URL.
        path: String,
    },
    /// The parts of a name such as `db.events`.
    Name(Vec<String>),
}

/// What a statement does.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub enum Action {
    /// `ALTER TABLE … SET` or `UNSET TBLPROPERTIES`, and `ENABLE` or `DISABLE PREDICTIVE OPTIMIZATION`.
    Alter(PropertyChange),
    /// `SHOW TBLPROPERTIES`.
    ShowProperties,
    /// `DESCRIBE DETAIL`.
    DescribeDetail,
    /// `DESCRIBE HISTORY`.
    DescribeHistory,
    /// `ANALYZE TABLE … COMPUTE DELTA STATISTICS`.
    Analyze(AnalyzeOptions),
    /// `OPTIMIZE`.
    Optimize(OptimizeOptions),
}

/// Parses statements separated by `;`. Nothing is returned unless all of them parse.
///
/// ```
/// use operations::api::sql::{Action, parse_statements};
///
/// let statements = parse_statements("optimize events where day > '2024-01-01' zorder by (eventType);")?;
/// let Action::Optimize(options) = &statements[0].action else { unreachable!() };
/// assert_eq!(options.zorder_by, ["eventType"]);
/// # Ok::<(), operations::api::Error>(())
/// ```
pub fn parse_statements(text: &str) -> Result<Vec<Statement>> {
    let text = without_mark(text);
    let tokens = tokens(text)?;
    let statements = tokens
        .split(|token| token.token == Token::SemiColon)
        .filter_map(|tokens| Some(Cursor { text, end: tokens.last()?.span.end, rest: tokens }.statement()));
    let statements = statements.collect::<Result<Vec<_>>>()?;
    if statements.is_empty() {
        return Err(Error::invalid("there is no statement; write one such as OPTIMIZE events"));
    }
    Ok(statements)
}

struct Cursor<'a> {
    text: &'a str,
    rest: &'a [TokenWithSpan],
    end: Location,
}

fn starts_with_words(tokens: &[TokenWithSpan], words: &str) -> bool {
    words.split(' ').enumerate().all(|(place, wanted)| {
        matches!(tokens.get(place).map(|token| &token.token),
            Some(Token::Word(word)) if word.quote_style.is_none() && word.value.eq_ignore_ascii_case(wanted))
    })
}

impl Cursor<'_> {
    fn statement(mut self) -> Result<Statement> {
        let (table, action) = if self.eat("ALTER TABLE") {
            (self.table()?, Action::Alter(self.alteration()?))
        } else if self.eat("SHOW TBLPROPERTIES") {
            (self.table()?, Action::ShowProperties)
        } else if self.eat("DESCRIBE DETAIL") || self.eat("DESC DETAIL") {
            (self.table()?, Action::DescribeDetail)
        } else if self.eat("DESCRIBE HISTORY") || self.eat("DESC HISTORY") {
            (self.table()?, Action::DescribeHistory)
        } else if self.eat("ANALYZE TABLE") {
            let table = self.table()?;
            if !self.eat("COMPUTE DELTA STATISTICS") {
                return self.expected("COMPUTE DELTA STATISTICS (on Iceberg tables too)");
            }
            (table, Action::Analyze(AnalyzeOptions::default()))
        } else if self.eat("OPTIMIZE") {
            (self.table()?, Action::Optimize(self.optimization()?))
        } else {
            return self.expected(
                "ALTER TABLE, ANALYZE TABLE, OPTIMIZE, SHOW TBLPROPERTIES, DESCRIBE DETAIL or DESCRIBE HISTORY",
            );
        };
        if self.rest.is_empty() { Ok(Statement { table, action }) } else { self.expected("; or the end") }
    }

    fn table(&mut self) -> Result<TableName> {
        if let Some(path) = self.string() {
            return Ok(TableName::Path { format: None, path });
        }
        let is_quoted =
            matches!(self.rest.get(2).map(|token| &token.token), Some(Token::Word(word)) if word.quote_style.is_some());
        let parts = self.name("a table name, or a path in quotes")?;
        if self.rest.first().is_some_and(|next| matches!(next.token, Token::Minus | Token::Div | Token::Colon)) {
            return self.expected("`backticks` around this name, or 'quotes' around this path");
        }
        Ok(match parts.as_slice() {
            [format, path] if is_quoted && ["delta", "iceberg"].contains(&format.to_lowercase().as_str()) => {
                TableName::Path { format: Some(format.to_lowercase()), path: path.clone() }
            }
            _ => TableName::Name(parts),
        })
    }

    fn alteration(&mut self) -> Result<PropertyChange> {
        if self.eat("SET TBLPROPERTIES") {
            let pairs = self.bracketed(|this| {
                let key = this.key()?;
                this.eat_token(&Token::Eq);
                Ok((key, this.property_value()?))
            })?;
            let change = PropertyChange::set(pairs.clone());
            if change.set.len() < pairs.len() {
                return Err(Error::invalid("the statement sets one property twice; keep one value"));
            }
            Ok(change)
        } else if self.eat("UNSET TBLPROPERTIES") {
            let if_exists = self.eat("IF EXISTS");
            Ok(PropertyChange { if_exists, ..PropertyChange::unset(self.bracketed(Self::key)?) })
        } else if self.eat("ENABLE PREDICTIVE OPTIMIZATION") {
            Ok(PropertyChange::set([(PREDICTIVE_OPTIMIZATION, "true")]))
        } else if self.eat("DISABLE PREDICTIVE OPTIMIZATION") {
            Ok(PropertyChange { if_exists: true, ..PropertyChange::unset([PREDICTIVE_OPTIMIZATION]) })
        } else {
            self.expected("SET TBLPROPERTIES, UNSET TBLPROPERTIES, or ENABLE or DISABLE PREDICTIVE OPTIMIZATION")
        }
    }

    fn optimization(&mut self) -> Result<OptimizeOptions> {
        let mut options = OptimizeOptions { full: self.eat("FULL"), ..OptimizeOptions::default() };
        if self.eat("WHERE") {
            let length = (0..self.rest.len()).find(|&place| starts_with_words(&self.rest[place..], "ZORDER BY"));
            let (predicate, rest) = self.rest.split_at(length.unwrap_or(self.rest.len()));
            let (Some(first), Some(last)) = (predicate.first(), predicate.last()) else {
                return self.expected("a predicate");
            };
            with_parsed(self.text, predicate.to_vec(), |_| Ok(()))?;
            options.filter = Some(self.text[self.offset(first.span.start)..self.offset(last.span.end)].into());
            self.rest = rest;
        }
        if self.eat("ZORDER BY") {
            let key = |this: &mut Self| Ok(dotted(&this.name("a column")?));
            let has_bracket = self.rest.first().is_some_and(|next| next.token == Token::LParen);
            options.zorder_by = if has_bracket { self.bracketed(key)? } else { self.list(key)? };
        } else if !self.rest.is_empty() {
            return self.expected("WHERE, ZORDER BY or the end");
        }
        Ok(options)
    }

    fn offset(&self, place: Location) -> usize {
        let line: usize = self.text.split_inclusive('\n').take(place.line as usize - 1).map(str::len).sum();
        line + self.text[line..].chars().take(place.column as usize - 1).map(char::len_utf8).sum::<usize>()
    }

    fn key(&mut self) -> Result<String> {
        self.string().map_or_else(|| Ok(self.name("a property name in quotes")?.join(".")), Ok)
    }

    fn property_value(&mut self) -> Result<String> {
        if let Some(text) = self.string() {
            return Ok(text);
        }
        let sign = if self.eat_token(&Token::Minus) { "-" } else { "" };
        if let [TokenWithSpan { token: Token::Number(digits, _), .. }, rest @ ..] = self.rest {
            self.rest = rest;
            return Ok(format!("{sign}{digits}"));
        }
        let word = ["true", "false"].into_iter().find(|word| sign.is_empty() && self.eat(word));
        word.map_or_else(|| self.expected("a value in quotes"), |word| Ok(word.to_owned()))
    }

    fn name(&mut self, what: &str) -> Result<Vec<String>> {
        let mut parts = Vec::new();
        while parts.is_empty() || self.eat_token(&Token::Period) {
            let [TokenWithSpan { token: Token::Word(word), .. }, rest @ ..] = self.rest else {
                return self.expected(what);
            };
            parts.push(word.value.clone());
            self.rest = rest;
        }
        Ok(parts)
    }

    fn string(&mut self) -> Option<String> {
        let [TokenWithSpan { token: Token::SingleQuotedString(text), .. }, rest @ ..] = self.rest else { return None };
        self.rest = rest;
        Some(text.clone())
    }

    fn bracketed<T>(&mut self, item: impl Fn(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        if !self.eat_token(&Token::LParen) {
            return self.expected("(");
        }
        let items = self.list(item)?;
        if self.eat_token(&Token::RParen) { Ok(items) } else { self.expected(", or )") }
    }

    fn list<T>(&mut self, item: impl Fn(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        let mut items = vec![item(self)?];
        while self.eat_token(&Token::Comma) {
            items.push(item(self)?);
        }
        Ok(items)
    }

    fn eat(&mut self, words: &str) -> bool {
        let found = starts_with_words(self.rest, words);
        self.rest = &self.rest[if found { words.split(' ').count() } else { 0 }..];
        found
    }

    fn eat_token(&mut self, token: &Token) -> bool {
        let found = self.rest.first().is_some_and(|next| next.token == *token);
        self.rest = &self.rest[usize::from(found)..];
        found
    }

    fn expected<T>(&self, what: &str) -> Result<T> {
        let (found, place) =
            self.rest.first().map_or(("the end".into(), self.end), |next| (next.to_string(), next.span.start));
        Err(point_at(self.text, place, Error::invalid(format!("expected {what}, found {found:.60}"))))
    }
}

#[cfg(test)]
mod tests;
