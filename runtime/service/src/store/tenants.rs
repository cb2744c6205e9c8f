//! Tenants and their tokens.

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::sql::{documents, params};
use super::{Store, StoreError, StoreResult};

/// Exists from the start, and owns everything on a cluster with no token.
pub const DEFAULT_TENANT: &str = "default";

/// What a request's token allows.
pub(crate) enum Access {
    Tenant(String),
    Operator,
    /// No token has ever been made.
    Open,
    Denied,
}

/// Whom a token belongs to.
#[derive(Clone, Copy)]
pub enum Holder<'a> {
    Tenant(&'a str),
    Operator,
}

impl<'a> Holder<'a> {
    fn tenant(self) -> Option<&'a str> {
        match self {
            Self::Tenant(name) => Some(name),
            Self::Operator => None,
        }
    }
}

/// Changes to a tenant's ceilings. `None` leaves one as it is, and `Some(None)` lifts it.
#[derive(Clone, Copy, Default)]
pub struct Ceilings {
    pub max_running: Option<Option<i32>>,
    pub max_slots: Option<Option<i32>>,
    pub max_queued: Option<i32>,
    pub max_priority: Option<i32>,
}

#[derive(Serialize, Deserialize)]
pub struct Tenant {
    pub name: String,
    pub max_running: Option<i32>,
    pub max_slots: Option<i32>,
    pub max_queued: i32,
    pub max_priority: i32,
    /// Those that are not revoked.
    pub tokens: i64,
}

fn no_tenant(name: &str) -> StoreError {
    StoreError::refused(404, "not_found", format!("there is no tenant `{name}`"))
}

impl Store {
    pub(crate) async fn access(&self, token: Option<&str>) -> StoreResult<Access> {
        if let Some(token) = token {
            let sql = "select tenant from wisk.tokens where sha256 = $1 and revoked_at is null";
            if let Some(row) = self.optional(sql, params![&Sha256::digest(token)[..]]).await? {
                return Ok(row
                    .get::<_, Option<String>>(0)
                    .map_or(Access::Operator, Access::Tenant));
            }
        }
        Ok(if self.has_tokens().await? { Access::Denied } else { Access::Open })
    }

    pub async fn has_tokens(&self) -> StoreResult<bool> {
        Ok(self.optional("select from wisk.tokens limit 1", &[]).await?.is_some())
    }

    pub(crate) async fn has_tenant(&self, name: &str) -> StoreResult<bool> {
        Ok(self
            .optional("select from wisk.tenants where name = $1", params![name])
            .await?
            .is_some())
    }

    /// Accepts one that exists but has no live token, such as `default` at first.
    pub async fn create_tenant(&self, name: &str) -> StoreResult<()> {
        let sql = "select $1 ~ '^[a-z0-9][a-z0-9_-]{0,62}$',
            exists (select from wisk.tokens where tenant = $1 and revoked_at is null)";
        let checks = self.one(sql, params![name]).await?;
        if !checks.get::<_, bool>(0) {
            let rule = "a tenant's name has up to 63 lower-case letters, digits, `-` and `_`, \
                        and starts with a letter or a digit";
            return Err(StoreError::refused(422, "invalid_request", rule));
        }
        if checks.get(1) {
            let message = format!(
                "tenant `{name}` exists; `wisk tenant token {name}` gives it another token"
            );
            return Err(StoreError::refused(409, "tenant_exists", message));
        }
        let sql = "insert into wisk.tenants (name) values ($1) on conflict do nothing";
        self.rows(sql, params![name]).await.map(drop)
    }

    pub async fn set_ceilings(&self, name: &str, ceilings: Ceilings) -> StoreResult<()> {
        let Ceilings { max_running, max_slots, max_queued, max_priority } = ceilings;
        let sql = "update wisk.tenants set
                max_running = case when $2 then $3 else max_running end,
                max_slots = case when $4 then $5 else max_slots end,
                max_queued = coalesce($6, max_queued), max_priority = coalesce($7, max_priority)
            where name = $1 returning name";
        let with = params![
            name,
            max_running.is_some(),
            max_running.flatten(),
            max_slots.is_some(),
            max_slots.flatten(),
            max_queued,
            max_priority,
        ];
        self.optional(sql, with).await?.map(drop).ok_or_else(|| no_tenant(name))
    }

    pub async fn tenants(&self) -> StoreResult<Vec<Tenant>> {
        let sql = "select to_json(t) as document from (
            select *, (select count(*) from wisk.tokens where tenant = name and revoked_at is null) as tokens
            from wisk.tenants) t order by name";
        documents(self.rows(sql, &[]).await?)
    }

    /// Only its hash is kept. It has 256 random bits, so a fast hash is enough.
    pub async fn issue_token(&self, holder: Holder<'_>) -> StoreResult<String> {
        self.require(holder).await?;
        let token = format!("wisk_{}", hex::encode(rand::random::<[u8; 32]>()));
        let sql = "insert into wisk.tokens (sha256, tenant) values ($1, $2)";
        self.rows(sql, params![&Sha256::digest(&token)[..], holder.tenant()]).await?;
        Ok(token)
    }

    /// Returns how many it revoked.
    pub async fn revoke_tokens(&self, holder: Holder<'_>, keep_newest: bool) -> StoreResult<usize> {
        self.require(holder).await?;
        let sql = "update wisk.tokens set revoked_at = now() where id in (
            select id from wisk.tokens where tenant is not distinct from $1 and revoked_at is null
            order by id desc offset $2) returning id";
        Ok(self.rows(sql, params![holder.tenant(), i64::from(keep_newest)]).await?.len())
    }

    async fn require(&self, holder: Holder<'_>) -> StoreResult<()> {
        match holder {
            Holder::Tenant(name) if !self.has_tenant(name).await? => Err(no_tenant(name)),
            _ => Ok(()),
        }
    }
}
