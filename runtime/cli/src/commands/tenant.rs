use clap::value_parser;
use wisk_service::store::{CeilingChanges, Store, TokenHolder};

use crate::flags::DatabaseFlags;
use crate::runtime::block_on;
use crate::{table, terminal};

/// Manage tenants, their tokens and their ceilings
#[derive(clap::Args)]
#[command(after_help = "\
Once any token exists, every request needs one. A token is shown only when it is made.

Examples:
  export WISK_TOKEN=$(wisk tenant create acme --max-running 10)
  wisk tenant token --operator          a token that sees every tenant's jobs
  wisk tenant token acme                a second token, and then
  wisk tenant revoke acme --keep-newest to retire the first")]
pub struct Args {
    #[command(subcommand)]
    action: TenantCommand,
}

#[derive(clap::Subcommand)]
enum TenantCommand {
    /// Make a tenant, and print its token
    Create(TenantArgs),
    /// Change a tenant's ceilings
    Set(TenantArgs),
    /// List the tenants
    List {
        /// Print JSON
        #[arg(long)]
        json: bool,
        #[command(flatten)]
        database: DatabaseFlags,
    },
    /// Print another token for a tenant, or one for an operator
    Token(TokenHolderArgs),
    /// Revoke a tenant's tokens, or the operators'; jobs and files stay
    Revoke {
        #[command(flatten)]
        whose: TokenHolderArgs,
        /// Keep the token that was made last
        #[arg(long)]
        keep_newest: bool,
    },
}

#[derive(clap::Args)]
struct TenantArgs {
    name: String,
    /// How many jobs the tenant may run at once, or `none` [at first: none]
    #[arg(long, value_name = "N", value_parser = |text: &str| parse_ceiling(text, 0))]
    max_running: Option<Ceiling>,
    /// How many task slots the tenant may hold on each worker, or `none` [at first: none]
    #[arg(long, value_name = "N", value_parser = |text: &str| parse_ceiling(text, 1))]
    max_slots: Option<Ceiling>,
    /// How many jobs the tenant may have queued [at first: 100000]
    #[arg(long, value_name = "N", value_parser = value_parser!(i32).range(1..))]
    max_queued: Option<i32>,
    /// The highest priority that counts against other tenants' jobs [at first: 0]
    #[arg(long, value_name = "N", value_parser = value_parser!(i32).range(0..))]
    max_priority: Option<i32>,
    /// The total size of the tenant's modules and attached files, or `none` [at first: none]
    #[arg(long, value_name = "MB", value_parser = |text: &str| parse_ceiling(text, 0))]
    max_module_mb: Option<Ceiling>,
    /// The total size of the tenant's files in the data root, or `none` [at first: none]
    #[arg(long, value_name = "MB", value_parser = |text: &str| parse_ceiling(text, 0))]
    max_file_mb: Option<Ceiling>,
    /// The scratch space that the tenant's jobs may use on each worker, or `none` [at first: none]
    #[arg(long, value_name = "MB", value_parser = |text: &str| parse_ceiling(text, 0))]
    max_scratch_mb: Option<Ceiling>,
    /// How many requests a second the tenant may make to each worker, or `none` [at first: none]
    #[arg(long, value_name = "N", value_parser = |text: &str| parse_ceiling(text, 1))]
    max_request_rate: Option<Ceiling>,
    #[command(flatten)]
    database: DatabaseFlags,
}

type Ceiling = Option<i32>;

fn parse_ceiling(text: &str, min: i32) -> Result<Ceiling, String> {
    match text.parse() {
        Ok(count) if count >= min => Ok(Some(count)),
        _ if text == "none" => Ok(None),
        _ => Err(format!("give a whole number from {min} up, or `none`")),
    }
}

impl TenantArgs {
    fn ceilings(&self) -> CeilingChanges {
        CeilingChanges {
            max_running: self.max_running,
            max_slots: self.max_slots,
            max_queued: self.max_queued,
            max_priority: self.max_priority,
            max_module_mb: self.max_module_mb,
            max_file_mb: self.max_file_mb,
            max_scratch_mb: self.max_scratch_mb,
            max_request_rate: self.max_request_rate,
        }
    }
}

#[derive(clap::Args)]
struct TokenHolderArgs {
    #[arg(required_unless_present = "operator")]
    name: Option<String>,
    /// Act on the operators' tokens instead of a tenant's
    #[arg(long, conflicts_with = "name")]
    operator: bool,
    #[command(flatten)]
    database: DatabaseFlags,
}

impl TokenHolderArgs {
    fn holder(&self) -> TokenHolder<'_> {
        self.name.as_deref().map_or(TokenHolder::Operator, TokenHolder::Tenant)
    }
}

pub fn run(args: Args) -> anyhow::Result<()> {
    let connect = async |database: &DatabaseFlags| Store::connect(&database.url()?).await;
    block_on(async {
        match args.action {
            TenantCommand::Create(tenant) => {
                let store = connect(&tenant.database).await?;
                store.create_tenant(&tenant.name).await?;
                store.set_ceilings(&tenant.name, tenant.ceilings()).await?;
                issue_token(&store, TokenHolder::Tenant(&tenant.name)).await
            }
            TenantCommand::Set(tenant) => Ok(connect(&tenant.database)
                .await?
                .set_ceilings(&tenant.name, tenant.ceilings())
                .await?),
            TenantCommand::List { json, database } => list(&connect(&database).await?, json).await,
            TenantCommand::Token(whose) => {
                issue_token(&connect(&whose.database).await?, whose.holder()).await
            }
            TenantCommand::Revoke { whose, keep_newest } => {
                let count = connect(&whose.database)
                    .await?
                    .revoke_tokens(whose.holder(), keep_newest)
                    .await?;
                terminal::note(&format!("tokens revoked: {count}"));
                Ok(())
            }
        }
    })
}

async fn issue_token(store: &Store, holder: TokenHolder<'_>) -> anyhow::Result<()> {
    let was_open = !store.has_tokens().await?;
    let token = store.issue_token(holder).await?;
    if was_open {
        terminal::note(
            "From now on every request needs a token. For the jobs and files so far: wisk tenant token default",
        );
    }
    terminal::write_stdout(|out| writeln!(out, "{token}"))
}

async fn list(store: &Store, json: bool) -> anyhow::Result<()> {
    let tenants = store.tenants().await?;
    if json {
        return terminal::write_stdout(|out| {
            writeln!(out, "{}", serde_json::json!({"tenants": tenants}))
        });
    }
    let shown = |ceiling: Ceiling| ceiling.map_or("none".to_owned(), |count| count.to_string());
    table::print(
        &[
            "NAME",
            "TOKENS",
            "MAX RUNNING",
            "MAX SLOTS",
            "MAX QUEUED",
            "MAX PRIORITY",
            "MODULE MB",
            "FILE MB",
            "SCRATCH MB",
            "REQUEST RATE",
        ],
        tenants.into_iter().map(|tenant| {
            vec![
                tenant.name,
                tenant.tokens.to_string(),
                shown(tenant.max_running),
                shown(tenant.max_slots),
                tenant.max_queued.to_string(),
                tenant.max_priority.to_string(),
                shown(tenant.max_module_mb),
                shown(tenant.max_file_mb),
                shown(tenant.max_scratch_mb),
                shown(tenant.max_request_rate),
            ]
        }),
    )
}
