// Following a link sends no key, so this asks for the same page again, with it. The request blocks on purpose: the page
// is then parsed as any other is, and anchors, the Back button and the scroll position all work by themselves.

const request = new XMLHttpRequest();
request.open("GET", location.href, false);
request.setRequestHeader("Accept", "text/html");
try {
  request.setRequestHeader("X-Supervisor-Key", localStorage.getItem("supervisor-key") ?? "none");
} catch {
  request.setRequestHeader("X-Supervisor-Key", "none"); // storage is switched off
}
request.send();
document.write(request.responseText);
