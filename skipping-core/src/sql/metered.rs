//! A limit on how often the parser may go back and read an expression again.
//!
//! Where a call can be read in two ways, the parser tries one and then the other. When the innermost of 30 nested calls
//! is wrong, it so makes 2^30 attempts. Its only hook is the dialect, which is asked at the start of each expression.

use std::any::TypeId;
use std::cell::Cell;
use std::iter::Peekable;
use std::str::Chars;

use sqlparser::ast::{ColumnOption, Expr, GranteesType, Ident, ObjectNamePart, Statement};
use sqlparser::dialect::{Dialect, Precedence};
use sqlparser::keywords::Keyword;
use sqlparser::parser::{Parser, ParserError};

/// A statement that parses starts about one expression for every two tokens.
const STARTS_PER_TOKEN: usize = 32;

/// Another dialect, under which parsing fails once it has done far more work than the tokens that it has seen call for.
#[derive(Debug)]
pub struct Metered {
    inner: &'static dyn Dialect,
    first_token: Cell<usize>,
    furthest_token: Cell<usize>,
    expressions_started: Cell<usize>,
}

impl Metered {
    /// The same dialect, with a limit on the work of one parse.
    pub fn new(inner: &'static dyn Dialect) -> Self {
        Self { inner, first_token: Cell::new(0), furthest_token: Cell::new(0), expressions_started: Cell::new(0) }
    }

    /// Gives a statement that begins at this token an allowance of its own.
    pub fn restart(&self, token: usize) {
        self.first_token.set(token);
        self.furthest_token.set(token);
        self.expressions_started.set(0);
    }
}

/// Passes methods on to the inner dialect.
macro_rules! forward {
    ($(fn $name:ident($($argument:ident: $ty:ty),*) -> $result:ty;)+) => {
        $(fn $name(&self, $($argument: $ty),*) -> $result {
            self.inner.$name($($argument),*)
        })+
    };
    ($($flag:ident)+) => {
        forward! { $(fn $flag() -> bool;)+ }
    };
}

type Parsed<T> = Option<Result<T, ParserError>>;

// A method that a new release of the parser adds would otherwise silently take its default.
#[warn(clippy::missing_trait_methods)]
impl Dialect for Metered {
    fn parse_prefix(&self, parser: &mut Parser) -> Parsed<Expr> {
        self.furthest_token.update(|furthest| furthest.max(parser.index()));
        self.expressions_started.update(|count| count + 1);
        let tokens_seen = self.furthest_token.get() - self.first_token.get() + 1;
        if self.expressions_started.get() > STARTS_PER_TOKEN * tokens_seen {
            // The one error that the parser does not answer with another attempt.
            return Some(Err(ParserError::RecursionLimitExceeded));
        }
        self.inner.parse_prefix(parser)
    }

    /// The parser's own `IS DISTINCT FROM` takes a following AND or OR into its right side, which no dialect does.
    fn parse_infix(&self, parser: &mut Parser, left: &Expr, precedence: u8) -> Parsed<Expr> {
        use Keyword::{DISTINCT, FROM, IS, NOT};
        let test = if parser.parse_keywords(&[IS, DISTINCT, FROM]) {
            Expr::IsDistinctFrom
        } else if parser.parse_keywords(&[IS, NOT, DISTINCT, FROM]) {
            Expr::IsNotDistinctFrom
        } else {
            return self.inner.parse_infix(parser, left, precedence);
        };
        Some(parser.parse_subexpr(precedence).map(|right| test(Box::new(left.clone()), Box::new(right))))
    }

    forward! {
        fn dialect() -> TypeId;
        fn is_delimited_identifier_start(character: char) -> bool;
        fn is_nested_delimited_identifier_start(character: char) -> bool;
        fn peek_nested_delimited_identifier_quotes(characters: Peekable<Chars<'_>>) -> Option<(char, Option<char>)>;
        fn identifier_quote_style(identifier: &str) -> Option<char>;
        fn is_identifier_start(character: char) -> bool;
        fn is_identifier_part(character: char) -> bool;
        fn is_custom_operator_part(character: char) -> bool;
        fn get_next_precedence(parser: &Parser) -> Parsed<u8>;
        fn get_next_precedence_default(parser: &Parser) -> Result<u8, ParserError>;
        fn parse_statement(parser: &mut Parser) -> Parsed<Statement>;
        fn parse_column_option(parser: &mut Parser) -> Result<Parsed<Option<ColumnOption>>, ParserError>;
        fn prec_value(precedence: Precedence) -> u8;
        fn prec_unknown() -> u8;
        fn is_reserved_for_identifier(keyword: Keyword) -> bool;
        fn get_reserved_keywords_for_select_item_operator() -> &[Keyword];
        fn get_reserved_grantees_types() -> &[GranteesType];
        fn is_column_alias(keyword: &Keyword, parser: &mut Parser) -> bool;
        fn is_select_item_alias(is_explicit: bool, keyword: &Keyword, parser: &mut Parser) -> bool;
        fn is_table_factor(keyword: &Keyword, parser: &mut Parser) -> bool;
        fn is_table_alias(keyword: &Keyword, parser: &mut Parser) -> bool;
        fn is_table_factor_alias(is_explicit: bool, keyword: &Keyword, parser: &mut Parser) -> bool;
        fn is_identifier_generating_function_name(name: &Ident, parts: &[ObjectNamePart]) -> bool;
    }

    forward! {
        supports_string_literal_backslash_escape ignores_wildcard_escapes supports_unicode_string_literal
        supports_filter_during_aggregation supports_window_clause_named_window_reference
        supports_within_after_array_aggregation supports_partition_by_after_order_by supports_array_join_syntax
        supports_group_by_expr supports_group_by_with_modifier supports_left_associative_joins_without_parens
        supports_outer_join_operator supports_cross_join_constraint supports_connect_by
        supports_execute_immediate supports_match_recognize supports_in_empty_list
        supports_start_transaction_modifier supports_end_transaction_modifier
        supports_named_fn_args_with_eq_operator supports_named_fn_args_with_colon_operator
        supports_named_fn_args_with_assignment_operator supports_named_fn_args_with_rarrow_operator
        supports_named_fn_args_with_expr_name supports_numeric_prefix supports_numeric_literal_underscores
        supports_window_function_null_treatment_arg supports_dictionary_syntax support_map_literal_syntax
        supports_lambda_functions supports_parenthesized_set_variables supports_comma_separated_set_assignments
        supports_update_order_by supports_select_wildcard_except convert_type_before_value
        supports_triple_quoted_string supports_trailing_commas supports_limit_comma
        supports_string_literal_concatenation supports_string_literal_concatenation_with_newline
        supports_projection_trailing_commas supports_from_trailing_commas
        supports_column_definition_trailing_commas supports_object_name_double_dot_notation
        supports_struct_literal supports_empty_projections supports_select_expr_star supports_from_first_select
        supports_from_first_insert supports_pipe_operator supports_user_host_grantee supports_match_against
        supports_select_wildcard_exclude supports_select_exclude supports_create_table_multi_schema_info_sources
        supports_select_modifiers describe_requires_table_keyword allow_extract_custom
        allow_extract_single_quotes supports_extract_comma_syntax supports_subquery_as_function_arg
        supports_create_view_comment_syntax supports_array_typedef_without_element_type
        supports_parens_around_table_factor supports_values_as_table_factor supports_dollar_placeholder
        supports_dollar_as_money_prefix supports_create_index_with_clause require_interval_qualifier
        supports_explain_with_utility_options supports_asc_desc_in_column_definition supports_factorial_operator
        supports_bitwise_shift_operators supports_nested_comments supports_multiline_comment_hints
        supports_eq_alias_assignment supports_try_convert supports_bang_not_operator supports_listen_notify
        supports_load_data supports_load_extension supports_top_before_distinct supports_boolean_literals
        supports_show_like_before_in supports_comment_on supports_create_table_select supports_partiql
        supports_constraint_keyword_without_name supports_key_column_option supports_table_sample_before_alias
        supports_insert_set supports_insert_table_function supports_insert_table_query supports_insert_format
        supports_insert_table_alias supports_set_stmt_without_operator supports_table_versioning
        supports_string_escape_constant supports_table_hints requires_single_line_comment_whitespace
        supports_array_typedef_with_brackets supports_geometric_types supports_order_by_all supports_set_names
        supports_space_separated_column_options supports_alter_column_type_using
        supports_comma_separated_drop_column_list supports_notnull_operator supports_data_type_signed_suffix
        supports_interval_options supports_create_table_like_parenthesized supports_semantic_view_table_factor
        supports_quote_delimited_string supports_comment_optimizer_hint supports_double_ampersand_operator
        supports_binary_kw_as_cast supports_select_wildcard_replace supports_select_wildcard_ilike
        supports_select_wildcard_rename supports_select_wildcard_with_alias supports_optimize_table
        supports_install supports_detach supports_prewhere supports_with_fill supports_limit_by
        supports_interpolate supports_settings supports_select_format supports_comma_separated_trim
        supports_cte_without_as supports_select_item_multi_column_alias supports_xml_expressions
        supports_create_table_using supports_long_type_as_bigint supports_map_literal_with_angle_brackets
    }
}
