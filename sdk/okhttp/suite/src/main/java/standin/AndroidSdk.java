package standin;

import java.io.BufferedOutputStream;
import java.io.IOException;
import java.net.URI;
import java.nio.file.FileSystem;
import java.nio.file.FileSystems;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.List;
import java.util.Map;
import java.util.TreeMap;
import java.util.regex.Pattern;
import java.util.stream.Stream;
import java.util.zip.Deflater;
import java.util.zip.ZipEntry;
import java.util.zip.ZipOutputStream;

/**
 * Lays out as much of an Android SDK as Gradle needs for the demo, on a machine that has no real one.
 *
 * <p>{@code AndroidSdk ANDROID_ALL_JAR FOLDER}. The platform is stubs of Robolectric's Android and of the JDK, under the
 * number that the demo asks for. The build tools are empty files: Gradle checks that they exist, and then fetches its own aapt2 and R8.
 */
public final class AndroidSdk {
  private static final int API = 36;
  private static final String TOOLS = "35.0.0";

  /** Less the largest packages that no app needs, anonymous classes and the insides of services. */
  private static final Pattern WANTED =
      Pattern.compile("(?!android/(icu|hardware/.*/V\\d)|.*\\$(\\d|\\$|Stub|Default\\.))(android|javax?|org/json|org/xmlpull)/.*\\.class");

  private AndroidSdk() {}

  public static void main(String[] args) throws IOException {
    Path platform = Files.createDirectories(Path.of(args[1], "platforms", "android-" + API));
    Path tools = Files.createDirectories(Path.of(args[1], "build-tools", TOOLS));
    try (FileSystem android = FileSystems.newFileSystem(Path.of(args[0]));
        ZipOutputStream jar = new ZipOutputStream(new BufferedOutputStream(Files.newOutputStream(platform.resolve("android.jar"))));
        ZipOutputStream lambdas = new ZipOutputStream(Files.newOutputStream(tools.resolve("core-lambda-stubs.jar")))) {
      Path jdk = FileSystems.getFileSystem(URI.create("jrt:/")).getPath("/modules");
      Map<String, Path> classes = classesIn(android.getPath("/"), jdk.resolve("java.base"), jdk.resolve("java.logging"));
      jar.setLevel(Deflater.BEST_SPEED);
      for (Map.Entry<String, Path> each : classes.entrySet()) {
        byte[] stub = Stub.of(Files.readAllBytes(each.getValue()), classes::containsKey);
        add(each.getKey().equals("java/lang/invoke/LambdaMetafactory") ? lambdas : jar, each.getKey() + ".class", stub);
      }
      for (String name : List.of("AndroidManifest.xml", "resources.arsc")) add(jar, name, Files.readAllBytes(android.getPath(name)));
    }
    for (String tool : List.of("aapt", "aapt2", "aidl", "dexdump", "split-select", "zipalign")) Files.writeString(tools.resolve(tool), "");
    Files.writeString(tools.resolve("source.properties"), "Pkg.Revision=" + TOOLS);
    Files.writeString(platform.resolve("framework.aidl"), "");
    Files.writeString(platform.resolve("build.prop"), "ro.build.version.sdk=" + API + "\nro.build.version.codename=REL");
    Files.writeString(platform.resolve("source.properties"), "Pkg.Revision=1\nAndroidVersion.ApiLevel=" + API);
  }

  private static Map<String, Path> classesIn(Path... roots) throws IOException {
    Map<String, Path> classes = new TreeMap<>();
    for (Path root : roots) {
      try (Stream<Path> files = Files.walk(root)) {
        files.forEach(file -> {
          String name = root.relativize(file).toString();
          if (WANTED.matcher(name).matches()) classes.put(name.substring(0, name.lastIndexOf('.')), file);
        });
      }
    }
    return classes;
  }

  private static void add(ZipOutputStream jar, String name, byte[] content) throws IOException {
    jar.putNextEntry(new ZipEntry(name));
    jar.write(content);
  }
}
