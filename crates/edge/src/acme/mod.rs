//! Orders and renews certificates by ACME (RFC 8555), proving each name over plain HTTP.

mod https;

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::{Duration, SystemTime};

use http::Uri;
use http::uri::Scheme;
use instant_acme::{
    Account, AccountCredentials, AuthorizationStatus, ChallengeType, Identifier, NewAccount,
    NewOrder, Order, OrderStatus, RetryPolicy,
};
use rustls::ClientConfig;
use serde::{Deserialize, Serialize};
use tokio::task::JoinSet;
use tokio::time::sleep;

use self::https::Https;
use crate::body::BoxError;
use crate::config::{self, Acme};
use crate::error::Error;
use crate::identity::{Identity, date};
use crate::lock::Lock;
use crate::state::{Phase, State};
use crate::{secret, tls};

/// The wait after a failure starts at the first, and grows fourfold up to the second. That stays
/// within Let's Encrypt's five failures an hour.
const RETRY: (Duration, Duration) = (Duration::from_secs(15), Duration::from_secs(3600));

const POLLING: RetryPolicy = RetryPolicy::new().backoff(1.5).timeout(Duration::from_secs(120));

/// The account's file, and its version.
const ACCOUNT: &str = "account.json";
const VERSION: u32 = 1;

#[derive(Serialize, Deserialize)]
struct StoredAccount {
    version: u32,
    credentials: AccountCredentials,
}

/// A task for each ordered certificate. It outlives reloads that keep its host, or each would
/// abandon an order and forget how long to wait.
#[derive(Default)]
pub(crate) struct Renewals(Vec<(Arc<Identity>, JoinSet<()>)>);

impl Renewals {
    pub(crate) fn follow(
        &mut self,
        state: &Arc<State>,
        client: Option<&Arc<Client>>,
        hosts: &[Arc<Identity>],
    ) {
        self.0.retain(|(kept, _)| hosts.iter().any(|host| Arc::ptr_eq(host, kept)));
        let Some(client) = client else { return };
        for host in hosts.iter().filter(|host| host.ordered) {
            if self.0.iter().all(|(kept, _)| !Arc::ptr_eq(host, kept)) {
                let (client, identity, state, mut task) =
                    (client.clone(), host.clone(), state.clone(), JoinSet::new());
                task.spawn(async move {
                    tokio::select! {
                        () = client.keep(&identity, &state) => {}
                        () = state.reached(Phase::Draining) => {}
                    }
                });
                self.0.push((host.clone(), task));
            }
        }
    }
}

pub(crate) struct Client {
    settings: Acme,
    /// One for each authority, so that a trial's certificates are never served for the real one's.
    folder: PathBuf,
    tls: Arc<ClientConfig>,
    /// Held for a whole order: they go one at a time.
    turn: tokio::sync::Mutex<()>,
    /// The answers to that order's challenges, by token.
    proofs: Mutex<HashMap<String, String>>,
}

impl Client {
    pub(crate) fn new(settings: &Acme) -> Result<Self, Error> {
        let uri = settings.directory.parse::<Uri>().ok();
        let Some(uri) = uri.filter(|uri| uri.scheme() == Some(&Scheme::HTTPS)) else {
            return Err(Error::config("directory must be a URL that starts with https://"));
        };
        let folder = settings.storage.join(uri.host().unwrap_or_default());
        let existing = folder.ancestors().find(|it| it.exists()).unwrap_or(Path::new("."));
        rustix::fs::access(existing, rustix::fs::Access::WRITE_OK).map_err(|error| {
            Error::config(format_args!("storage {}: {error}", existing.display()))
        })?;
        Ok(Self {
            folder,
            tls: tls::client(settings.ca.as_deref())?.into(),
            settings: settings.clone(),
            turn: Default::default(),
            proofs: Mutex::default(),
        })
    }

    pub(crate) fn folder(&self) -> &Path {
        &self.folder
    }

    /// The answer to a request for `path`, if that is a challenge in progress.
    pub(crate) fn proof(&self, path: &str) -> Option<String> {
        self.proofs.locked().get(path.strip_prefix("/.well-known/acme-challenge/")?).cloned()
    }

    /// Orders a certificate whenever the host has none, or has used two thirds of its life.
    async fn keep(&self, identity: &Identity, state: &State) {
        let (name, mut retry) = (&identity.label, RETRY.0);
        loop {
            // In steps, since a timer stands still while a machine sleeps.
            while let Some(wait) = until_due(identity) {
                sleep(wait.min(RETRY.1)).await;
            }
            match self.renew(identity).await {
                Ok(end) => {
                    retry = RETRY.0;
                    (state.report)(&format!(
                        "got a certificate for {name}, good until {}",
                        date(end)
                    ));
                }
                Err(error) => {
                    let seconds = retry.as_secs();
                    (state.report)(&format!(
                        "can't get a certificate for {name}: {error}; next try in {seconds} s"
                    ));
                    sleep(retry).await;
                    retry = (retry * 4).min(RETRY.1);
                }
            }
        }
    }

    async fn renew(&self, identity: &Identity) -> Result<SystemTime, BoxError> {
        let _turn = self.turn.lock().await;
        // A certificate that couldn't be kept would be ordered again at every start.
        let writable = std::fs::create_dir_all(&self.folder)
            .and_then(|()| secret::draft(&self.folder.join("probe"), ""));
        writable.map_err(|error| format!("storage {}: {error}", self.folder.display()))?;
        let pem = self.order(&identity.names).await;
        self.proofs.locked().clear();
        let pem = pem?;
        store(identity.renew(&pem)?, &pem)?;
        let valid = identity.validity().filter(|_| until_due(identity).is_some());
        Ok(valid.ok_or("the new one is already due for renewal: check the clock")?.end)
    }

    async fn order(&self, names: &[String]) -> Result<String, BoxError> {
        let identifiers: Vec<_> = names.iter().cloned().map(Identifier::Dns).collect();
        let order = self.account().await?.new_order(&NewOrder::new(&identifiers)).await;
        let mut order = order.map_err(|error| match error.to_string() {
            text if text.contains("accountDoesNotExist") => {
                format!("{text}; remove {} to open a new one", self.folder.join(ACCOUNT).display())
            }
            text => text,
        })?;
        let mut authorizations = order.authorizations();
        while let Some(mut authorization) = authorizations.next().await.transpose()? {
            if authorization.status == AuthorizationStatus::Pending {
                let challenge = authorization.challenge(ChallengeType::Http01);
                let mut challenge = challenge.ok_or("the authority offers no http-01 challenge")?;
                let proof = challenge.key_authorization().as_str().to_owned();
                self.proofs.locked().insert(challenge.token.clone(), proof);
                challenge.set_ready().await?;
            }
        }
        if order.poll_ready(&POLLING).await? != OrderStatus::Ready {
            return Err(refusal(&mut order).await.unwrap_or("the order was refused".into()).into());
        }
        let key = order.finalize().await?;
        Ok(key + &order.poll_certificate(&POLLING).await?)
    }

    async fn account(&self) -> Result<Account, BoxError> {
        let builder = Account::builder_with_http(Box::new(Https(self.tls.clone())));
        let file = self.folder.join(ACCOUNT);
        if file.exists() {
            let stored = serde_json::from_str::<StoredAccount>(&config::read("account", &file)?);
            let stored =
                stored.ok().filter(|stored| stored.version == VERSION).ok_or_else(|| {
                    format!("{} is not an account of version {VERSION}", file.display())
                })?;
            return Ok(builder.from_credentials(stored.credentials).await?);
        }
        let contact = self.settings.email.as_ref().map(|email| format!("mailto:{email}"));
        let wanted = NewAccount {
            contact: &Vec::from_iter(contact.as_deref()),
            terms_of_service_agreed: true,
            only_return_existing: false,
        };
        let (account, credentials) =
            builder.create(&wanted, self.settings.directory.clone(), None).await?;
        store(&file, &serde_json::to_string(&StoredAccount { version: VERSION, credentials })?)?;
        Ok(account)
    }
}

fn until_due(identity: &Identity) -> Option<Duration> {
    let valid = identity.validity()?;
    let due = valid.end - valid.end.duration_since(valid.start).ok()? / 3;
    due.duration_since(SystemTime::now()).ok()
}

/// What the authority said of the name that it couldn't check.
async fn refusal(order: &mut Order) -> Option<String> {
    let mut authorizations = order.authorizations();
    loop {
        let mut authorization = authorizations.next().await?.ok()?;
        let challenges = &authorization.refresh().await.ok()?.challenges;
        if let Some(problem) = challenges.iter().find_map(|challenge| challenge.error.as_ref()) {
            return Some(problem.to_string());
        }
    }
}

fn store(file: &Path, text: &str) -> Result<(), String> {
    let stored = secret::draft(file, text).and_then(|draft| Ok(draft.persist(file)?));
    stored.map(drop).map_err(|error| format!("can't write {}: {error}", file.display()))
}
