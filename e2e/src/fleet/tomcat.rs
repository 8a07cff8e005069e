//! Debian's Tomcat in place of the slow starter. It answers once the JVM is up and has compiled its one page.
//!
//! The pod mounts the machine's own Java, so there is no image to build.

use std::path::Path;

use anyhow::Result;
use serde_json::{Value, json};

use super::Program;
use crate::tools::{self, TOMCAT_HOME};

const SERVER: &str = r#"<Server port="-1"><Service name="s"><Connector port="8080"/><Engine name="e" defaultHost="h">
<Host name="h" appBase="/tmp/apps" autoDeploy="false" workDir="/tmp/work">
<Context path="" docBase="/base/app"><Resources allowLinking="true"/></Context></Host></Engine></Service></Server>"#;
const APPLICATION: &str = r#"<web-app xmlns="https://jakarta.ee/xml/ns/jakartaee" version="6.0">
<servlet><servlet-name>page</servlet-name><jsp-file>/page.jsp</jsp-file><load-on-startup>1</load-on-startup></servlet>
<servlet><servlet-name>jsp</servlet-name><servlet-class>org.apache.jasper.servlet.JspServlet</servlet-class></servlet>
<servlet-mapping><servlet-name>page</servlet-name><url-pattern>/</url-pattern></servlet-mapping></web-app>"#;
const PAGE: &str = r#"<%@ page session="false" %><%= new java.util.Random().ints(30000).sorted().sum() %>"#;

impl Program {
    pub fn tomcat() -> Result<Self> {
        tools::tomcat().map(Self::Tomcat)
    }
}

pub(super) fn settings() -> Value {
    let data = json!({"server": SERVER, "application": APPLICATION, "page": PAGE});
    json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "tomcat"}, "data": data})
}

pub(super) fn run_in(spec: &mut Value, java: &Path) {
    let files = [("server", "conf/server.xml"), ("application", "app/WEB-INF/web.xml"), ("page", "app/page.jsp")];
    let files = files.map(|(key, path)| json!({"key": key, "path": path}));
    let mut volumes = vec![
        ("/base".to_owned(), json!({"configMap": {"name": "tomcat", "items": files}})),
        ("/tmp".into(), json!({"emptyDir": {}})),
    ];
    let settings =
        std::fs::read_dir("/etc").into_iter().flatten().flatten().map(|entry| entry.path().display().to_string());
    let shared = ["/usr", "/lib", "/lib64"]
        .map(String::from)
        .into_iter()
        .chain(settings.filter(|path| path.starts_with("/etc/java")));
    volumes.extend(
        shared.filter(|path| Path::new(path).exists()).map(|path| (path.clone(), json!({"hostPath": {"path": path}}))),
    );
    let mut mounts = Vec::new();
    for (index, (path, volume)) in volumes.iter_mut().enumerate() {
        volume["name"] = format!("volume-{index}").into();
        mounts.push(json!({"name": volume["name"], "mountPath": path, "readOnly": path != "/tmp"}));
    }
    spec["volumes"] = volumes.into_iter().map(|(_, volume)| volume).collect();
    spec["containers"][0]["volumeMounts"] = mounts.into();
    spec["containers"][0]["command"] = json!([
        java,
        "-Xmx192m",
        "-cp",
        format!("{TOMCAT_HOME}/bin/bootstrap.jar:{TOMCAT_HOME}/bin/tomcat-juli.jar"),
        format!("-Dcatalina.home={TOMCAT_HOME}"),
        "-Dcatalina.base=/base",
        "org.apache.catalina.startup.Bootstrap",
    ]);
}
