<?xml version="1.0" encoding="UTF-8"?>
<!-- Compiles the demo against the installed fulmar-okhttp, and drives it under Robolectric. -->
<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>
  <groupId>dev.fulmar</groupId>
  <artifactId>fulmar-demo</artifactId>
  <version>0.1.0</version>

  <properties>
    <project.build.sourceEncoding>UTF-8</project.build.sourceEncoding>
    <maven.compiler.release>17</maven.compiler.release>
  </properties>

  <dependencies>
    <dependency><groupId>dev.fulmar</groupId><artifactId>fulmar-okhttp</artifactId><version>0.1.0</version></dependency>
    <dependency><groupId>com.squareup.okhttp3</groupId><artifactId>okhttp-jvm</artifactId><version>5.5.1</version></dependency>
    <dependency>
      <groupId>org.robolectric</groupId><artifactId>android-all</artifactId><version>11-robolectric-6757853</version>
      <scope>provided</scope>
    </dependency>
    <dependency><groupId>org.robolectric</groupId><artifactId>robolectric</artifactId><version>4.18.1</version><scope>test</scope></dependency>
    <dependency><groupId>junit</groupId><artifactId>junit</artifactId><version>4.13.2</version><scope>test</scope></dependency>
  </dependencies>

  <build>
    <plugins>
      <plugin><artifactId>maven-resources-plugin</artifactId><version>3.3.1</version></plugin>
      <plugin><artifactId>maven-compiler-plugin</artifactId><version>3.14.0</version></plugin>
      <plugin>
        <artifactId>maven-antrun-plugin</artifactId>
        <version>3.1.0</version>
        <executions>
          <!-- Robolectric needs two AARs, and Maven puts none on a class path. -->
          <execution>
            <phase>generate-test-resources</phase>
            <goals><goal>run</goal></goals>
            <configuration>
              <target>
                <unzip src="${androidx.test:monitor:aar}" dest="target/aar/monitor" />
                <unzip src="${androidx.test.espresso:espresso-idling-resource:aar}" dest="target/aar/idling" />
              </target>
            </configuration>
          </execution>
        </executions>
      </plugin>
      <plugin>
        <artifactId>maven-surefire-plugin</artifactId>
        <version>3.5.3</version>
        <configuration>
          <argLine>-XX:TieredStopAtLevel=1 -XX:+UseSerialGC --add-opens=java.base/java.io=ALL-UNNAMED --add-opens=java.base/java.lang=ALL-UNNAMED --add-opens=java.base/jdk.internal.access=ALL-UNNAMED</argLine>
          <additionalClasspathElements>
            <element>${basedir}/target/aar/monitor/classes.jar</element>
            <element>${basedir}/target/aar/idling/classes.jar</element>
          </additionalClasspathElements>
          <systemPropertyVariables>
            <robolectric.conscryptMode>OFF</robolectric.conscryptMode>
          </systemPropertyVariables>
        </configuration>
      </plugin>
    </plugins>
  </build>
</project>
