//! Makes and migrates the ledger's schema.

use tokio_postgres::types::Type;

use super::connection::{Connection, Failure, Kind};

/// The first makes format 1, the second would make format 2 of that, and so on. A migration is
/// never edited once it is released.
const MIGRATIONS: [&str; 1] = [concat!(
    include_str!("sql/1-tables.sql"),
    include_str!("sql/1-steps.sql"),
    include_str!("sql/1-leases.sql"),
)];
pub const FORMAT: i32 = MIGRATIONS.len() as i32;
const OLDEST_SERVER: i32 = 15;

/// Puts the schema's name in a statement that was written for the schema `semel`.
pub fn qualify(statement: &str, schema: &str) -> String {
    statement.replace("semel.", &format!("\"{schema}\"."))
}

/// The format of the ledger in this schema, or 0 if there is no ledger.
pub async fn format(connection: &mut Connection, schema: &str) -> Result<i32, Failure> {
    let lookup = "select from pg_tables where schemaname = $1 and tablename = 'semel_format'";
    if connection.query(lookup, &[(&schema, Type::TEXT)]).await?.is_empty() {
        return Ok(0);
    }
    let lookup = qualify("select coalesce(max(version), 0) from semel.semel_format", schema);
    Ok(connection.query(&lookup, &[]).await?[0].get(0))
}

/// Brings the schema to this release's format, and shows that the server may answer for it.
pub async fn prepare(connection: &mut Connection, schema: &str) -> Result<(), Failure> {
    let facts = "select current_setting('server_version_num')::int / 10000, pg_is_in_recovery()";
    let facts = connection.query(facts, &[]).await?.remove(0);
    let (version, is_standby): (i32, bool) = (facts.get(0), facts.get(1));
    if version < OLDEST_SERVER {
        let reason =
            format!("this is PostgreSQL {version}, and Semel needs {OLDEST_SERVER} or later");
        return Err(Failure::new(Kind::Refused, reason));
    }
    if is_standby {
        return Err(Failure::new(Kind::ReadOnly, "this server is a standby"));
    }

    let mut found = format(connection, schema).await?;
    while found < FORMAT {
        let migrated = connection.run_script(&migration(schema, found)).await;
        found = match migrated {
            Ok(()) => format(connection, schema).await?,
            Err(failure) => {
                let reason = format!("cannot set up the schema {schema}: {failure}");
                return Err(Failure::new(Kind::Refused, reason));
            }
        };
    }
    if found > FORMAT {
        let reason = format!(
            "the schema {schema} has format {found}, from a newer Semel; this one knows {FORMAT}"
        );
        return Err(Failure::new(Kind::NewerSchema, reason));
    }
    connection.query(&qualify("select semel.confirm_primary()", schema), &[]).await.map(drop)
}

/// One transaction that migrates from this format, unless another replica has done so first.
///
/// It looks before it creates the schema, because `if not exists` needs the right to create one.
fn migration(schema: &str, from: i32) -> String {
    let statements = qualify(MIGRATIONS[from as usize], schema);
    let lock = crc32fast::hash(format!("semel migrates {schema}").as_bytes());
    format!(
        r#"set transaction isolation level read committed;
        set local synchronous_commit = on;
        select pg_advisory_xact_lock({lock});
        do $migration$ begin
          if not exists (select from pg_namespace where nspname = '{schema}') then
            create schema "{schema}";
          end if;
          if exists (select from pg_tables
                      where schemaname = '{schema}' and tablename = 'semel_format') then
            if exists (select from "{schema}".semel_format where version > {from}) then
              return;
            end if;
          end if;
          execute $statements${statements}$statements$;
          insert into "{schema}".semel_format values ({from} + 1);
        end $migration$"#
    )
}
