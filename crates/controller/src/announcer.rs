//! Kubernetes Events, made and queued. They are dropped under pressure, so that they never compete with a release.

use k8s_openapi::api::core::v1::{Event, EventSource, ObjectReference};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{ObjectMeta, Time};
use rampmeter_api::names::{INSTALLATION, RESTARTED_AFTER_CROWDING};
use rampmeter_api::text;
use rampmeter_core::{Notice, PodId, duration};
use tokio::sync::mpsc;

use crate::options::Options;

const QUEUED: usize = 2000;
const LONGEST_MESSAGE: usize = 1000;

pub enum About {
    Controller,
    Pod(PodId),
    Object(Box<ObjectReference>),
}

#[derive(Clone)]
pub struct Announcer {
    namespace: String,
    events: mpsc::Sender<Event>,
}

pub fn channel(options: &Options) -> (Announcer, mpsc::Receiver<Event>) {
    let (events, received) = mpsc::channel(QUEUED);
    (Announcer { namespace: options.namespace.clone(), events }, received)
}

impl Announcer {
    pub fn tell(&self, about: About, reason: &str, message: String) {
        self.send("Normal", about, reason, message);
    }

    pub fn warn(&self, about: About, reason: &str, message: String) {
        self.send("Warning", about, reason, message);
    }

    pub fn notice(&self, pod: PodId, notice: Notice) {
        let (namespace, about) = (pod.namespace.clone(), About::Pod(pod));
        match notice {
            Notice::Held(hold) => {
                let queue = format!("{} starting, {} ahead in the queue", hold.starting, hold.ahead);
                let turn = hold
                    .goes_in()
                    .map(|time| format!(" Its turn is in about {}.", duration::text(time)))
                    .unwrap_or_default();
                self.tell(about, "Held", format!("Held because {}: {queue}.{turn}", hold.cause(Some(&namespace))));
            }
            Notice::Left(_) => {}
            Notice::WouldHold { reason, starting } => {
                let message = format!("Would have been held because {}: {starting} starting.", reason.cause());
                self.tell(about, "WouldHold", message);
            }
            Notice::Hangs { own, lengthened } => {
                let (own, lengthened) = (duration::text(own), duration::text(lengthened));
                let message = format!(
                    "Not Ready within the {own} that its own probes allow, and not for lack of CPU on the node. \
                     The longer probes restart it after {lengthened} if they still fail."
                );
                self.warn(about, "StartHangs", message);
            }
            Notice::RestartedAfterCrowding { restarts } => {
                let message = format!("Restart {restarts} followed a start that had to share the node's CPU.");
                self.warn(about, RESTARTED_AFTER_CROWDING, message);
            }
        }
    }

    fn send(&self, severity: &str, about: About, reason: &str, message: String) {
        let reference = |api_version: &str, kind: &str, namespace: &str, name: &str| ObjectReference {
            api_version: Some(api_version.into()),
            kind: Some(kind.into()),
            namespace: Some(namespace.into()),
            name: Some(name.into()),
            ..Default::default()
        };
        let involved_object = match about {
            About::Controller => reference("apps/v1", "Deployment", &self.namespace, INSTALLATION),
            About::Pod(pod) => {
                ObjectReference { uid: Some(pod.uid.to_string()), ..reference("v1", "Pod", &pod.namespace, &pod.name) }
            }
            About::Object(object) => *object,
        };
        let now = Some(Time(jiff::Timestamp::now()));
        let _ = self.events.try_send(Event {
            metadata: ObjectMeta {
                generate_name: Some(format!("{INSTALLATION}-")),
                namespace: involved_object.namespace.clone(),
                ..Default::default()
            },
            involved_object,
            type_: Some(severity.into()),
            reason: Some(reason.into()),
            message: Some(text::printable(&message.replace('\n', " ")).chars().take(LONGEST_MESSAGE).collect()),
            source: Some(EventSource { component: Some(INSTALLATION.into()), host: None }),
            count: Some(1),
            first_timestamp: now.clone(),
            last_timestamp: now,
            ..Default::default()
        });
    }
}
