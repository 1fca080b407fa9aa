//! Text to statements, within limits.

use datafusion::common::plan_datafusion_err;
use datafusion::error::DataFusionError;
use datafusion::sql::parser::{DFParserBuilder, Statement};
use datafusion::sql::sqlparser::dialect::GenericDialect;
use datafusion::sql::sqlparser::keywords::Keyword;
use datafusion::sql::sqlparser::parser::ParserError;
use datafusion::sql::sqlparser::tokenizer::{Token, Tokenizer, Word};

use crate::error::Result;

/// Far above any query that a person or a tool writes.
const LONGEST_QUERY: usize = 1 << 20;
const MOST_OPERATORS: usize = 5000;
const CHAINING: &[Keyword] = {
    use Keyword::*;
    &[AND, OR, XOR, IS, IN, LIKE, ILIKE, BETWEEN, AT]
};
/// These count as ten operators, since planning takes time with the square of their number.
const COMBINING: &[Keyword] = &[Keyword::UNION, Keyword::EXCEPT, Keyword::INTERSECT, Keyword::JOIN];

pub fn parse(sql: &str) -> Result<Vec<Statement>> {
    if sql.len() > LONGEST_QUERY {
        return Err(plan_datafusion_err!("the query has {} bytes, and the limit is {LONGEST_QUERY}", sql.len()).into());
    }
    // The parser limits nesting, but a chain of operators grows as deep without any.
    let is_operator = |token: &&Token| match token {
        Token::Word(word) => CHAINING.contains(&word.keyword),
        other => !matches!(
            other,
            Token::Whitespace(_)
                | Token::Comma
                | Token::Period
                | Token::LParen
                | Token::RParen
                | Token::Number(..)
                | Token::SingleQuotedString(_)
        ),
    };
    let tokens = Tokenizer::new(&GenericDialect, sql).tokenize_with_location();
    let mut tokens = tokens.map_err(|error| DataFusionError::from(ParserError::from(error)))?;
    let operators = tokens.iter().map(|token| &token.token).filter(is_operator).count()
        + 10 * tokens
            .iter()
            .filter(|token| matches!(&token.token, Token::Word(word) if COMBINING.contains(&word.keyword)))
            .count();
    if operators > MOST_OPERATORS {
        return Err(plan_datafusion_err!(
            "the query has {operators} operators, with ten for each union or join, and the limit is {MOST_OPERATORS}\nput a long list in IN (...)"
        )
        .into());
    }
    // `table.scored` names the pipeline `table`.
    for i in 1..tokens.len() {
        if let (Token::Period, Token::Word(word @ Word { keyword: Keyword::TABLE, .. })) =
            (tokens[i].token.clone(), &mut tokens[i - 1].token)
        {
            word.keyword = Keyword::NoKeyword;
        }
    }
    Ok(DFParserBuilder::new(tokens).build()?.parse_statements()?.into())
}

/// Parses exactly one statement.
pub fn parse_one(sql: &str) -> Result<Statement> {
    match <[Statement; 1]>::try_from(parse(sql)?) {
        Ok([statement]) => Ok(statement),
        Err(all) => Err(plan_datafusion_err!("one query is expected, and there are {}", all.len()).into()),
    }
}
