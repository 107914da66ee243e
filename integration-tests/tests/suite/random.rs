//! Seeded property tests. `LAKESKIP_TEST_SCALE` multiplies the number of cases.

use std::sync::Arc;

use arrow::array::{Array, AsArray, RecordBatch};
use arrow::util::display::array_value_to_string;
use operations::api::sql::split_names;
use operations::api::*;
use operations::api::{Facts, ValueRange};
use rand::RngExt;

use crate::generate::Generator;
use crate::lake::*;

on_both_formats!(skipping_and_maintenance_never_change_rows, a_layout_can_be_fitted_to_any_queries);

fn seeds(count: u64) -> std::ops::Range<u64> {
    0..count * std::env::var("LAKESKIP_TEST_SCALE").map_or(1, |scale| scale.parse().unwrap())
}

/// The tightest facts about some rows, worked out without the product's collector.
struct Exact(Vec<ValueRange>);

impl Exact {
    fn of(schema: &Schema, rows: &RecordBatch) -> Self {
        let range = |column: &Column| {
            let top = rows.column_by_name(&column.path[0]).unwrap();
            let array = if column.path.len() > 1 { top.as_struct().column(0) } else { top };
            let value = |row| {
                Value::parse(&array_value_to_string(array, row).unwrap(), &column.field.ty)
                    .filter(|_| top.is_valid(row) && array.is_valid(row))
            };
            (0..rows.num_rows())
                .map(|row| ValueRange::exactly(value(row)))
                .fold(ValueRange::NOTHING, ValueRange::widened)
        };
        Self(schema.columns().iter().map(range).collect())
    }
}

impl Facts for Exact {
    fn range(&self, column: ColumnId) -> ValueRange {
        self.0[column].clone()
    }
}

#[test]
fn a_verdict_agrees_with_every_row() {
    let mut cases = 0;
    let mut decided = 0;
    for seed in seeds(100) {
        let mut generator = Generator::new(seed);
        let field = |(name, ty): (&str, &Type)| match name {
            "s.c" => Field::new("s", Type::Struct(vec![Field::new("c", ty.clone())])),
            _ => Field::new(name, ty.clone()),
        };
        let schema = Arc::new(Schema::new(generator.columns().map(field).collect()));
        let files: Vec<_> = (0..10).map(|_| generator.rows()).map(|rows| (Exact::of(&schema, &rows), rows)).collect();
        for _ in 0..50 {
            let predicate = generator.predicate(2);
            let filter = Filter::parse(&predicate, &schema).unwrap_or_else(|error| panic!("{predicate}: {error}"));
            for (facts, rows) in &files {
                let verdict = filter.judge(facts);
                let matches = filter.matches(rows).unwrap().true_count();
                let is_right =
                    verdict == Verdict::Some || matches == if verdict == Verdict::All { rows.num_rows() } else { 0 };
                assert!(
                    is_right,
                    "seed {seed}: {predicate} is {verdict:?}, but {matches} of these match: {:#?}",
                    lines(rows)
                );
                cases += 1;
                decided += u64::from(verdict != Verdict::Some);
            }
        }
    }
    println!("{} predicates, {cases} verdicts, {decided} decided", cases / 10);
    assert!(decided > cases / 2, "only {decided} of {cases} verdicts were decided");
}

fn random_options(generator: &mut Generator, lake: &Lake) -> WriteOptions {
    let ty = generator.columns().next().unwrap().1.clone();
    let partitions: &[&str] = match (lake.format, ty) {
        // Delta has no empty partition value.
        (Format::Delta, Type::String) => &[""],
        (Format::Delta, _) | (_, Type::Boolean | Type::Float | Type::Double) => &["", "c0"],
        (_, Type::Date | Type::Timestamp { .. }) => &["", "c0", "year(c0)", "month(c0)", "day(c0)", "bucket(3, c0)"],
        (_, Type::String) => &["", "c0", "truncate(2, c0)", "bucket(3, c0)"],
        _ => &["", "c0", "truncate(1, c0)", "bucket(3, c0)"],
    };
    let properties = [
        (lake.key("dataSkippingNumIndexedCols"), generator.pick(&["-1", "-1", "2"]).into()),
        (lake.key("dataSkippingStringPrefixLength"), generator.pick(&["32", "4", "3", "1"]).into()),
    ];
    let bloom = generator
        .columns()
        .nth(1)
        .filter(|(_, ty)| **ty != Type::Boolean)
        .map(|(name, _)| ("lakeskip.bloomFilterColumns".into(), name.into()));
    WriteOptions::default()
        .with_properties(properties.into_iter().chain(bloom).collect())
        .with_partition_by(split_names(generator.pick(partitions)))
}

async fn check_predicates(generator: &mut Generator, table: &Table, rows: usize) {
    for _ in 0..8 {
        let predicate = generator.predicate(2);
        let mut total = 0;
        total += matching(table, &predicate).await.len();
        for rest in [format!("NOT ({predicate})"), format!("({predicate}) IS NULL")] {
            total += table.count(ScanOptions::matching(rest)).await.unwrap() as usize;
        }
        assert_eq!(total, rows, "true, false and null rows of {predicate}");
    }
}

async fn skipping_and_maintenance_never_change_rows(lake: Lake) {
    for seed in seeds(12) {
        let lake = Lake::new(lake.format);
        let mut generator = Generator::new(seed + 1000 * lake.format as u64);
        let options = random_options(&mut generator, &lake);
        let mut written = Vec::new();
        println!("seed {seed}: {options:?}");
        for _ in 0..5 {
            let rows = generator.rows();
            written.extend(lines(&rows));
            lake.write(rows, options.clone()).await;
        }
        let mut table = lake.open().await;
        let written = sorted(written);
        check_predicates(&mut generator, &table, written.len()).await;

        table.alter(PropertyChange::set([(lake.key("dataSkippingNumIndexedCols"), "-1")])).await.unwrap();
        table.analyze(AnalyzeOptions::default()).await.unwrap();
        assert_eq!(lake.rows().await, written);
        assert!(table.verify().await.unwrap().faults.is_empty());

        let keys: Vec<String> = generator.columns().skip(1).map(|(name, _)| name.to_owned()).collect();
        let zorder_by: Vec<_> = keys.into_iter().filter(|_| generator.random.random_bool(0.5)).collect();
        let filter = generator.random.random_bool(0.3).then(|| generator.predicate(1));
        let mut options = OptimizeOptions::zorder_by(zorder_by).with_max_rows_per_file(3);
        options.filter = filter.map(Predicate::from);
        table.optimize(options).await.unwrap();
        assert_eq!(lake.rows().await, written);
        check_predicates(&mut generator, &table, written.len()).await;
    }
}

async fn a_layout_can_be_fitted_to_any_queries(lake: Lake) {
    let mut fitted = 0;
    for seed in seeds(8) {
        let lake = Lake::new(lake.format);
        let mut generator = Generator::new(seed + 2000 + 1000 * lake.format as u64);
        let options = if seed % 2 == 0 { random_options(&mut generator, &lake) } else { WriteOptions::default() };
        println!("seed {seed}: {options:?}");
        let batches: Vec<RecordBatch> = (0..150).map(|_| generator.rows()).collect();
        let rows = arrow::compute::concat_batches(&batches[0].schema(), &batches).unwrap();
        // Advice weighs rows against files, so rows need some bulk.
        let padding = strings(
            (0..rows.num_rows() as i64)
                .map(|row| (0..20).map(|salt| scattered(row, salt).to_string()).collect::<String>()),
        );
        let schema = rows.schema();
        let columns = schema.fields().iter().map(|field| field.name().as_str()).zip(rows.columns().iter().cloned());
        let rows = RecordBatch::try_from_iter_with_nullable(
            columns.chain([("padding", padding)]).map(|(name, array)| (name, array, true)),
        )
        .unwrap();
        let written = sorted(lines(&rows));
        let mut table = lake.write(rows, options).await;

        let mut queries = Vec::new();
        while queries.len() < 6 {
            let predicate = generator.predicate(1);
            let matches = table.count(ScanOptions::matching(&predicate)).await.unwrap() as usize;
            queries.extend((matches * 8 < written.len()).then(|| {
                format!(
                    "{predicate};
"
                )
                .repeat(10)
            }));
        }
        let advise = AdviseOptions::default().with_workload(Workload::parse(&queries.concat()).unwrap());
        let options = MaintainOptions::default().with_advise(advise.with_target_file_size(5000));
        let advice = table.maintain(options).await.unwrap().advice;
        fitted += u32::from(advice.is_fitted);
        table.maintain(MaintainOptions::default()).await.unwrap();
        table.optimize(OptimizeOptions::default().with_full(true).with_max_rows_per_file(60)).await.unwrap();
        assert_eq!(lake.rows().await, written);
        check_predicates(&mut generator, &table, written.len()).await;
    }
    assert!(fitted > 0);
}
